//! Portico's Tower layers.
