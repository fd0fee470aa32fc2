//! The vectors with which a search ranks tools by their meaning.
//!
//! An [`Embedder`] gets them from an OpenAI-compatible endpoint. It embeds each [`Corpus`] of tools in the background and
//! saves the vectors in the store, so a search has to wait only for the vector of its query.

mod backoff;
mod client;
mod corpus;
mod embedder;
mod queries;
mod saved;
mod worker;

pub use self::{corpus::Corpus, embedder::Embedder};
