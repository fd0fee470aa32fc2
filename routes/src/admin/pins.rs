//! What the upstreams have changed since their definitions were pinned, and accepting that.

use askama::Template;
use axum::response::Response;
use http::StatusCode;
use portico_upstream::pins::{self, AcceptError, Baseline, LockUse, PinStore, Review};

use super::{
    Admin, AdminError, AdminState, Done, Login, Page, ReloadCommand, Result, fields::Fields, html, words,
};

/// The diffs after this many of one upstream are folded.
const MAX_OPEN_DIFFS: usize = 10;

#[derive(Template)]
#[template(path = "admin/pins.html")]
struct PinsPage {
    page: Page,
    changed: Vec<Review>,
    pinned: usize,
}

async fn reviews(admin: &Admin) -> Result<Vec<Review>> {
    let gateway = &admin.gateway;
    let store = PinStore::new(&gateway.store);
    let mut reviews =
        pins::review(&admin.config(), &gateway.catalogs, &gateway.redactor, Some(&store)).await?;
    // What such an upstream lists is about to become its baseline.
    reviews.retain(|review| review.baseline != Baseline::None);
    Ok(reviews)
}

pub async fn show(admin: AdminState, page: Page) -> Result<Response> {
    let reviews = reviews(&admin).await?;
    let pinned = reviews.iter().map(Review::pinned_count).sum();
    let changed = reviews.into_iter().flat_map(Review::into_parts).collect();
    admin.blocking(move |_| html(&PinsPage { page, changed, pinned })).await
}

pub async fn accept(admin: AdminState, login: Login, fields: Fields) -> Result<Done> {
    let name = fields.get("upstream");
    let of_upstream = reviews(&admin).await?.into_iter().filter(|review| review.upstream.name == name);
    let parts = of_upstream.flat_map(Review::into_parts);
    let shown: Vec<_> = parts.filter(|part| part.digest() == fields.get("digest")).collect();
    let Some(count) = shown.first().map(|review| words::counted(review.changes.len(), "change")) else {
        let why =
            "The changes are no longer those that the page showed, so none was accepted. Read them again.";
        return Err(AdminError::new(StatusCode::CONFLICT, why));
    };
    let store = PinStore::new(&admin.gateway.store);
    let uses_lock = pins::accept(&admin.config(), &store, &shown, LockUse::WhereBaseline).await;
    let uses_lock = uses_lock.map_err(|error| match error {
        AcceptError::Lock(error) => AdminError::from(error),
        AcceptError::Store(error) => error.into(),
    })?;
    login.record(name, format_args!("accepted {count} to its pins"));
    if !uses_lock {
        return Ok(Done::new(format_args!("Accepted {count} of {name}.")));
    }
    admin.editor.send(ReloadCommand::Reload).await?;
    Ok(Done::new(format_args!("Accepted {count} of {name}. Commit portico.lock.")))
}
