//! The requests that the gateway posts to other services: the question of a rule's webhook, and the events of `notify`.
//! Both are JSON, signed as [Standard Webhooks](https://www.standardwebhooks.com) has it.

mod client;
mod notifier;

pub use self::{
    client::{PostError, WebhookClient},
    notifier::Notifier,
};
