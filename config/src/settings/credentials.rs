//! The gateway's own credentials, which no output shows and no child inherits.
//!
//! They count even where they are not used: while a key is overridden, or over stdio, where nobody
//! authenticates and their variables may well be missing.

use percent_encoding::percent_decode_str;

use super::{Field, Table, environment};
use crate::{Policy, Result};

/// Records the credentials in the top-level keys and in the environment. `admin` records its own.
pub fn collect(table: &Table<'_>) -> Result<()> {
    let scope = table.scope;
    for field in table.every("redis_url") {
        let url = withhold(field)?;
        scope.secrets().consider_text("", &url);
    }
    table.every("secret_key").try_for_each(conceal)?;
    for tls in table.every("tls").filter_map(|field| field.table().ok()) {
        scope.secret_files.borrow_mut().extend(tls.path("key_file").ok().flatten());
    }

    let set = |name| Some((name, scope.variables.get(name)?));
    for (name, value) in environment::credentials().filter_map(set) {
        if !environment::HEADER_LISTS.contains(&name) {
            scope.secrets().consider(name, value);
            continue;
        }
        for (header, value) in value.split(',').filter_map(|pair| pair.split_once('=')) {
            scope.secrets().consider_variable(header, &percent_decode_str(value).decode_utf8_lossy());
        }
    }

    let mut tokens: Vec<_> = table.every("auth_token").collect();
    for field in table.items("clients")? {
        let client = field.table()?;
        client.refuse_unknown(Policy::KEYS)?;
        tokens.extend(client.get("token"));
        tokens.extend(client.table("secrets")?.fields);
    }
    tokens.extend(table.table("login")?.table("oidc")?.get("client_secret"));
    tokens.extend(table.table("oauth")?.table("sign_in")?.get("client_secret"));
    tokens.into_iter().try_for_each(conceal)?;
    let listed = environment::TOKEN_LISTS.into_iter().filter_map(|name| scope.variables.get(name));
    listed.flat_map(|list| list.split(',')).for_each(|token| scope.secrets().add(token));
    Ok(())
}

/// Records a field whose whole value is a credential.
pub fn conceal(field: Field<'_>) -> Result<()> {
    let secret = withhold(field)?;
    field.scope.secrets().add(&secret);
    Ok(())
}

/// Keeps the variables that a field mentions from children, and returns its text.
fn withhold(field: Field<'_>) -> Result<String> {
    let expanded = field.expand()?;
    field.scope.credentials.borrow_mut().extend(expanded.mentioned);
    Ok(expanded.text)
}
