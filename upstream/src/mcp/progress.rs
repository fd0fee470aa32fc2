//! The progress of a call that takes several requests.

use portico_protocol::{Json, Object};

/// An upstream counts each round from the start, but a client that made one request must see its progress rise.
#[derive(Default)]
pub struct RisingProgress {
    /// The last value that the client was given.
    reached: Option<f64>,
    /// What is added to this round's values. Its first notification decides that.
    pub offset: Option<f64>,
}

impl RisingProgress {
    /// A notification of the gateway's own, one step past the last.
    pub fn step(&mut self, message: &str) -> Object {
        let progress = self.reached.unwrap_or_default().floor() + 1.0;
        self.reached = Some(progress);
        Object::new().with("progress", progress as u64).with("message", message)
    }

    /// Moves a notification's `progress` and `total` past those of earlier rounds.
    pub fn adjust(&mut self, mut params: Object) -> Object {
        let number = |params: &Object, key| params.get(key).and_then(Json::read::<f64>);
        let Some(progress) = number(&params, "progress") else { return params };
        let offset = *self.offset.get_or_insert(match self.reached {
            Some(reached) if progress <= 0.0 && progress <= reached => reached - progress + 1.0,
            Some(reached) if progress <= reached => reached,
            _ => 0.0,
        });
        self.reached = Some(progress + offset);
        for key in ["progress", "total"].into_iter().filter(|_| offset != 0.0) {
            // Rust writes a whole number without a fraction, as the upstream most likely did.
            let moved = number(&params, key).and_then(|value| Json::parse(&(value + offset).to_string()));
            if let Some(moved) = moved {
                params.set(key, moved);
            }
        }
        params
    }
}
