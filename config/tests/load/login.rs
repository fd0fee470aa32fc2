use crate::Machine;

pub const HASH: &str =
    "$argon2id$v=19$m=19456,t=2,p=1$c2FsdHNhbHRzYWx0$AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA";
const PROVIDER: &str = "issuer: 'https://id.example.com/', client_id: gw";

fn login(login: &str) -> Machine {
    Machine::yaml(
        &format!("public_url: https://gw.example.com/a/mcp\nlogin: {login}\n")
            .replace("HASH", HASH)
            .replace("PROVIDER", PROVIDER),
    )
}

#[test]
fn the_gateway_is_its_own_issuer_and_keeps_hashes_and_the_client_secret_out_of_output() {
    let machine = login(
        "{users: [{name: ada, password_hash: 'HASH'}], oidc: {PROVIDER, client_secret: '${AT_IDP}', scopes: [email], allow: {domains: ['@Example.com']}}}",
    );
    let config = machine.var("AT_IDP", "open sesame").load().config;
    assert_eq!(config.access.oauth.as_ref().unwrap().issuer, "https://gw.example.com/a");
    let oidc = config.access.login().unwrap().oidc.as_ref().unwrap();
    assert_eq!(
        (oidc.scopes.join(" "), oidc.allow.domains.concat()),
        ("openid email".into(), "example.com".into())
    );
    for secret in [HASH, "open sesame"] {
        assert!(config.secrets.values.contains(&secret.into()) && !format!("{config:?}").contains(secret));
    }
}

#[test]
fn a_login_that_is_unclear_or_unsafe_is_an_error() {
    for (settings, expected) in [
        ("", "`login` must hold"),
        ("{}", "needs `users` or `oidc`"),
        ("{users: [{name: ada, password: x}]}", "`password_hash`"),
        ("{users: [{name: ada, password_hash: hunter2}]}", "portico hash-password"),
        ("{users: [{name: ada, password_hash: '$argon2id$v=19$m=19456'}]}", "whole and in quotes"),
        ("{users: [{name: 'a da', password_hash: 'HASH'}]}", "1 to 128"),
        (
            "{users: [{name: ada, password_hash: 'HASH'}, {name: Ada, password_hash: 'HASH'}]}",
            "already a user",
        ),
        ("{users: [{name: ada, password_hash: 'HASH', claims: {sub: bob}}]}", "cannot be set"),
        ("{oidc: {PROVIDER}}", "anyone with an account"),
        ("{oidc: {PROVIDER, allow: {emails: [], domains: [], claims: {}}}}", "anyone with an account"),
        ("{oidc: {PROVIDER, allow: {emails: ['*@example.com']}}}", "use `domains`"),
        ("{oidc: {PROVIDER, client_secret: '${UNSET}', allow: {domains: [example.com]}}}", "UNSET"),
        ("{oidc: {PROVIDER, client_secret: null, allow: {domains: [example.com]}}}", "it is empty"),
        ("{oidc: {issuer: 'http://id.example.com', client_id: gw}}", "an https URL"),
        ("{users: []}\noauth: {issuer: 'https://id.example.com'}", "use `login.oidc`"),
    ] {
        login(settings).fails_with(expected);
    }
    Machine::yaml("login: {users: []}").fails_with("set public_url");
    Machine::yaml("public_url: http://gw.example.com\nlogin: {users: []}")
        .fails_with("needs an https public_url");
    assert!(
        Machine::yaml("public_url: http://localhost:3500\nlogin: {users: []}")
            .load()
            .config
            .access
            .is_required()
    );
}
