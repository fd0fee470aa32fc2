//! Portico's upstream side: connections, supervision, the catalog and the router.
