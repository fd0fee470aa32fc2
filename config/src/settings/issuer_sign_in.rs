//! The keys under `oauth.sign_in`: the client with which people sign in to `/account` at the outside issuer.

use super::{declare::declare, login::secret};
use crate::{debug::debug_only, value};

declare! {
    /// The gateway's own client at the issuer whose tokens it accepts.
    #[derive(Clone, PartialEq, Eq)]
    pub struct IssuerSignIn, read from (table) {
        /// The client, whose redirect URI is \<public_url>/account/signed-in.
        client_id: String { shape: Text; parse: value::non_empty; required: "`sign_in` needs `client_id`"; }
        /// That client's secret.
        client_secret: Option<String> {
            shape: Text; read: table.written("client_secret").map(secret).transpose()?;
        }
        /// The scopes to ask for; those of oauth.scopes by default, or else openid.
        scopes: Vec<String> { shape: List(&Text); each: value::scope_name; }
        /// The resource to ask for, \<public_url>/mcp by default; "" sends none.
        resource: Option<String> { shape: Text; read: table.get("resource").map(|it| it.parse(value::text)).transpose()?; }
    }
}

debug_only!(IssuerSignIn { client_id });
