//! Each caller as themselves at an upstream.

mod relay;
