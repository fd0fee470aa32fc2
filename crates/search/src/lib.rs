//! Ranks tools for a query: by their words with BM25, and by their meaning if they have [`Vector`]s. It does no I/O.
//!
//! Each upstream's tools have one [`Index`]. A [`Scope`] joins the indexes that a caller may search.
//!
//! ```
//! use portico_search::{Index, Scope};
//!
//! let tools = [("read_file", "Read a file from disk"), ("send_mail", "Send a message")];
//! let index = Index::new(tools.iter().map(|(name, text)| (*name, text.to_string()))).into();
//! let mut scope = Scope::default();
//! scope.add(&index, tools.iter().map(|(name, _)| Some(*name)));
//! assert_eq!(scope.search("Could you send my mesages?", None, 5).best, ["send_mail"]);
//! ```

mod blend;
mod index;
mod matching;
mod scope;
mod spelling;
mod stop_words;
mod synonyms;
#[cfg(test)]
mod tests;
mod vector;
mod words;

pub use self::{
    blend::{Embeddings, ToolVectors},
    index::Index,
    scope::{Results, Scope, bounded_query},
    spelling::spelled_like,
    vector::Vector,
    words::spaced,
};
