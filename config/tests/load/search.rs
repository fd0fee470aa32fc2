//! The `search` key.

use super::Machine;

fn with_embeddings(members: &str) -> Machine {
    Machine::yaml(&format!("search: {{embeddings: {{{members}}}}}"))
}

#[test]
fn the_url_is_a_base_or_the_whole_address() {
    for path in ["/v1", "/v1/", "/v1/embeddings", "/v1/embeddings/"] {
        let loaded = with_embeddings(&format!("url: 'https://a.test{path}?version=2', model: small")).load();
        assert_eq!(
            loaded.config.search.embeddings.unwrap().url.as_str(),
            "https://a.test/v1/embeddings?version=2"
        );
    }
}

#[test]
fn an_endpoint_needs_a_url_and_a_model() {
    with_embeddings("model: small").fails_with("`search.embeddings` needs a `url`");
    with_embeddings("url: 'https://a.test'").fails_with("`search.embeddings` needs a `model`");
    with_embeddings("url: a.test, model: small").fails_with("begins with http://");
    with_embeddings("url: 'https://a.test', model: small, apikey: x").fails_with("api_key");
}

#[test]
fn the_key_is_a_secret_that_only_serving_needs() {
    let members = "url: 'http://a.test', model: small, api_key: '${KEY}'";
    let mut machine = with_embeddings(members);
    machine.fails_with("needs the variable KEY");
    machine.sources.serves = false;
    assert_eq!(machine.load().config.search.embeddings, None);

    let machine = with_embeddings(members).var("KEY", "k3y-4f9c2e7a");
    machine.warns_of(&["would carry the api_key over plain HTTP", "no upstream"]);
    let config = machine.load().config;
    assert!(config.secrets.values.iter().any(|secret| secret == "k3y-4f9c2e7a"));
    assert!(!format!("{:?}", config.search).contains("k3y"));
}
