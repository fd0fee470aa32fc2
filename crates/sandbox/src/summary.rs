//! What the operator is told of the children's confinement.

/// What holds on this machine, and how to get the rest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Summary {
    /// One or more clauses, which begin in lower case.
    pub message: String,
    /// Whether something is left open that the operator could close.
    pub is_warning: bool,
}
