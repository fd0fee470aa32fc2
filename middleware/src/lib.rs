//! Portico's Tower layers, one to a module. Each works alone around any service of the right type; their
//! order is the binary's business.

pub mod origin;
pub mod timeout;
