//! The page on which a person decides.

use futures_util::future::join_all;
use serde_json::json;

use super::flow::{App, BASE, CALLBACK, PASSWORD, Page, start};
use crate::harness::{assert_mentions, assert_omits};

#[tokio::test]
async fn the_page_says_who_asks_and_where_the_code_goes_as_text_and_cannot_be_framed() {
    let gateway = start(json!({})).await;
    let uri = format!("{CALLBACK}?\"><script>");
    let app = App::register(
        &gateway,
        json!({"client_name": "<script>alert(1)</script>\u{202e}", "redirect_uris": [uri]}),
    )
    .await;
    let changes =
        json!({"redirect_uri": uri, "state": "\"><script>", "resource": format!("{BASE}/mcp/notes")});
    let page = app.authorize(changes).await;
    for shown in [
        "&#60;script&#62;alert(1)",
        "<strong>app.example.com</strong>",
        "Only the tools at <strong>/mcp/notes</strong>",
        "nobody has checked",
    ] {
        page.assert_says(200, shown);
    }
    let again = page.sign_in("\"><script>", "wrong").await;
    let refusal = app.authorize(json!({"redirect_uri": uri, "code_challenge": null})).await;
    for page in [&page, &again, &refusal] {
        assert_omits(&page.html, "<script");
        assert_omits(&page.html, "\u{202e}");
        let header = |name| page.headers[name].to_str().unwrap();
        assert_eq!([header("x-frame-options"), header("cache-control")], ["DENY", "no-store"]);
        assert_mentions(header("content-security-policy"), "default-src 'none'");
        assert_mentions(header("content-security-policy"), "frame-ancestors 'none'");
    }
    let cookie = page.headers["set-cookie"].to_str().unwrap();
    assert!(
        cookie.starts_with("__Host-") && cookie.ends_with("; HttpOnly; SameSite=Lax; Secure; Path=/"),
        "{cookie}"
    );
}

#[tokio::test]
async fn every_request_is_asked_about_and_a_denial_reaches_the_client() {
    let gateway = start(json!({})).await;
    let app = App::new(&gateway).await;
    let browser = app.authorize(json!({})).await.sign_in("ada", PASSWORD).await;
    let page = browser.open(&App::new(&gateway).await.authorization_url(json!({"prompt": "none"}))).await;
    page.assert_says(200, "Allow");
    let answer = page.submit(json!({"decision": "deny", "name": "ada", "password": PASSWORD})).await.answer();
    assert_eq!(["error", "state", "iss"].map(|name| &*answer[name]), ["access_denied", "a state&=", BASE]);
    assert!(!answer.contains_key("code"));
}

#[tokio::test]
async fn a_form_works_only_from_its_own_browser_and_origin_and_unaltered() {
    let gateway = start(json!({})).await;
    let app = App::new(&gateway).await;
    let page = app.authorize(json!({})).await;
    let other = app.authorize(json!({})).await;
    let form = || page.submitting(json!({"decision": "allow", "name": "ada", "password": PASSWORD}));
    for browser in [&Page::default(), &other] {
        browser.load(form()).await.assert_says(403, "not begun in this browser");
    }
    page.load(form().header("origin", "https://evil.example")).await.assert_says(403, "origin");
    let (_, signature) = page.request().split_once('.').unwrap();
    let elsewhere = app.authorize(json!({"state": "another"})).await;
    let spliced = format!("{}.{signature}", elsewhere.request().split_once('.').unwrap().0);
    page.submit(json!({"request": spliced, "decision": "deny"}))
        .await
        .assert_says(403, "not begun in this browser");
    assert_eq!(page.load(form()).await.status, 303);
}

#[tokio::test]
async fn guesses_are_throttled_for_any_name_without_locking_out_a_known_browser() {
    let gateway = start(json!({})).await;
    let app = App::new(&gateway).await;
    let known = app.authorize(json!({})).await.sign_in("ada", PASSWORD).await;
    let stranger = app.authorize(json!({})).await;
    for name in ["ada", "a-password-typed-as-a-name"] {
        let tries = join_all((0..12).map(|_| stranger.sign_in(name, "guess"))).await;
        let checked: Vec<_> = tries.iter().filter(|page| page.status != 429).collect();
        // One more guess is checked for each throttling pause that passes on a slow machine.
        assert!((5..8).contains(&checked.len()), "{}", checked.len());
        checked.iter().for_each(|page| page.assert_says(403, "The name or the password is wrong"));
    }
    app.authorize(json!({})).await.sign_in("ADA", PASSWORD).await.assert_says(429, "too many tries");
    assert_eq!(stranger.sign_in("bob", PASSWORD).await.status, 303);
    assert_eq!(
        known.open(&app.authorization_url(json!({}))).await.sign_in("ada", PASSWORD).await.status,
        303
    );

    // The dummy hash that is checked for an unknown name lets nobody in.
    stranger.sign_in("nobody", PASSWORD).await.assert_says(403, "The name or the password is wrong");
    assert_eq!(gateway.reported("auth_failed", "the password is wrong").await["subject"], "user:ada");
    assert_omits(format!("{:?}", gateway.launch.journal()), "typed-as-a-name");
}
