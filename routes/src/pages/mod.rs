//! What the gateway's web pages share: the admin UI, the sign-in pages and `/account`.

pub mod assets;
mod browser;
mod headers;
pub mod request;

pub use self::{
    browser::{BrowserCookie, SetCookie, is_https},
    headers::add_security_headers,
};
