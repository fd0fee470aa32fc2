//! One score from a tool's words and its meaning.

use std::sync::Arc;

use crate::Vector;

/// The share of a score that comes from words. They know names and jargon, which a small model does not.
const WORDS_SHARE: f32 = 0.25;

/// The vector of each tool of an index. A tool has none if the model refused its text.
pub type ToolVectors = Arc<[Option<Vector>]>;

/// The vectors for one search.
pub struct Embeddings {
    /// The query's vector.
    pub query: Vector,
    /// For each index of the scope in turn, the vectors of its tools if they are known.
    pub tools: Vec<Option<ToolVectors>>,
}

/// Mixes similarities into the scores of words. Each model has its own range of similarities, so both kinds are first
/// scaled to lie between 0 and 1. A tool without a similarity is judged by its words alone.
pub fn blend(scores: &mut [f32], similarities: &[Option<f32>]) {
    let best_score = scores.iter().copied().fold(f32::MIN_POSITIVE, f32::max);
    let known = || similarities.iter().flatten().copied();
    let farthest = known().fold(1.0, f32::min);
    let range = known().fold(-1.0, f32::max) - farthest;
    for (score, similarity) in scores.iter_mut().zip(similarities) {
        let words = *score / best_score;
        let meaning = match similarity {
            Some(similarity) if range > 0.0 => (similarity - farthest) / range,
            _ => words,
        };
        *score = WORDS_SHARE * words + (1.0 - WORDS_SHARE) * meaning;
    }
}
