//! One order, from the account to the certificate.

use std::time::{Duration, SystemTime};

use instant_acme::{
    Account, AuthorizationStatus, ChallengeType, Error, Identifier, NewAccount, NewOrder, Order, OrderStatus,
    RetryPolicy,
};
use portico_config::Acme;
use tokio::time::timeout;

use crate::{
    AcmeError,
    certificate::{Certificate, Pem},
    http::Http,
    records::Records,
};

pub const ORDER_TIMEOUT: Duration = Duration::from_secs(90);
const POLLING: RetryPolicy = RetryPolicy::new().backoff(1.5).timeout(ORDER_TIMEOUT);
const UNKNOWN_ACCOUNT: &str = "urn:ietf:params:acme:error:accountDoesNotExist";

/// Orders a certificate with a new key.
pub async fn place(settings: &Acme, records: &Records) -> Result<Certificate, AcmeError> {
    let steps = async {
        let mut order = begin(settings, records).await?;
        prove_control(&mut order, &settings.domain, records).await?;
        let key = order.finalize().await?;
        Pem { chain: order.poll_certificate(&POLLING).await?, key }.try_into()
    };
    timeout(ORDER_TIMEOUT, steps).await.unwrap_or(Err(AcmeError::Timeout))
}

async fn begin(settings: &Acme, records: &Records) -> Result<Order, AcmeError> {
    let names = [Identifier::Dns(settings.domain.clone())];
    let request = NewOrder::new(&names);
    if let Some(credentials) = records.account.get().await? {
        let account = Account::builder_with_http(Box::new(Http)).from_credentials(credentials).await?;
        match account.new_order(&request).await {
            Err(Error::Api(problem)) if problem.r#type.as_deref() == Some(UNKNOWN_ACCOUNT) => {
                tracing::warn!("the authority no longer knows the gateway's account, so a new one is made");
            }
            outcome => return Ok(outcome?),
        }
    }
    Ok(register(settings, records).await?.new_order(&request).await?)
}

async fn register(settings: &Acme, records: &Records) -> Result<Account, AcmeError> {
    let contact = settings.email.as_ref().map(|email| format!("mailto:{email}"));
    let contact = contact.as_deref();
    let request = NewAccount {
        contact: contact.as_slice(),
        terms_of_service_agreed: true,
        only_return_existing: false,
    };
    let builder = Account::builder_with_http(Box::new(Http));
    let (account, credentials) = builder.create(&request, settings.directory.to_string(), None).await?;
    records.account.put(&credentials, None).await?;
    Ok(account)
}

/// Leaves the challenge's answer where every replica finds it, and waits until the authority has checked it.
async fn prove_control(order: &mut Order, domain: &str, records: &Records) -> Result<(), AcmeError> {
    // An order for one name has one authorization, which the authority may remember from an earlier order.
    if let Some(mut authorization) = order.authorizations().next().await.transpose()?
        && authorization.status == AuthorizationStatus::Pending
    {
        let mut challenge =
            authorization.challenge(ChallengeType::TlsAlpn01).ok_or(AcmeError::NoChallenge)?;
        let answer = Certificate::for_challenge(domain, challenge.key_authorization().digest().as_ref())?;
        records.challenge.put(&answer, Some(SystemTime::now() + ORDER_TIMEOUT)).await?;
        challenge.set_ready().await?;
    }
    let outcome = order.poll_ready(&POLLING).await;
    // If this fails, the answer expires by itself.
    drop(records.challenge.remove().await);
    match outcome {
        Ok(OrderStatus::Ready) => Ok(()),
        outcome => Err(match (validation_problem(order).await, outcome) {
            (None, Err(error)) => error.into(),
            (problem, _) => AcmeError::Validation(problem.unwrap_or_else(|| "it gave no reason".into())),
        }),
    }
}

/// The order only says that it is invalid. Its challenge has the reason.
async fn validation_problem(order: &mut Order) -> Option<String> {
    let mut authorizations = order.authorizations();
    let mut authorization = authorizations.next().await?.ok()?;
    let challenges = &authorization.refresh().await.ok()?.challenges;
    challenges.iter().find_map(|challenge| challenge.error.as_ref()?.detail.clone())
}
