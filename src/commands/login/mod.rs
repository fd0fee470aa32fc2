//! `portico login` and `portico logout`.

mod browser;
mod callback;

use std::{io, sync::Arc, thread, time::Duration};

use anyhow::{Context, bail};
use portico_store::Store;
use portico_upstream::credentials::{Account, Accounts, Pending, SignedIn, SignedOut};
use reqwest::Url;
use tokio::{sync::mpsc, time::timeout};

use self::callback::Callback;
use super::source::Source;
use crate::{executor, output};

const SIGN_IN_TIMEOUT: Duration = Duration::from_secs(600);
const DEFAULT_REDIRECT_URI: &str = "http://127.0.0.1:0/callback";

#[derive(clap::Args)]
#[command(after_help = "Examples:
  portico login notion
  portico login notion --no-browser
  portico login github --redirect-uri http://localhost:8976/callback")]
pub struct Arguments {
    /// The upstream, which has `oauth` in the config
    name: String,
    /// Only print the address to open
    #[arg(long)]
    no_browser: bool,
    /// Where the issuer sends the browser back to; port 0 picks a free one [default: the upstream's
    /// oauth.redirect_uri, or http://127.0.0.1:0/callback]
    #[arg(long, value_name = "URL")]
    redirect_uri: Option<Url>,
    #[command(flatten)]
    source: Source,
}

pub fn run(Arguments { name, no_browser, redirect_uri, source }: Arguments) -> anyhow::Result<()> {
    let signed_in = with_account(source, &name, async |account| {
        let signed_in = match account.is_interactive() {
            true => sign_in_with_browser(account, redirect_uri, !no_browser).await,
            false => account.sign_in_as_client().await.map(|()| SignedIn::default()).map_err(Into::into),
        };
        signed_in.with_context(|| format!("cannot sign in to {name}"))
    })?;
    output::remark(format_args!("Signed in to {name}."));
    if let Some(warning) = signed_in.warning {
        output::warn(warning);
    }
    Ok(())
}

#[derive(clap::Args)]
#[command(after_help = "Examples:
  portico logout notion
  portico logout notion -c portico.yaml")]
pub struct LogoutArgs {
    /// The upstream
    name: String,
    #[command(flatten)]
    source: Source,
}

pub fn logout(LogoutArgs { name, source }: LogoutArgs) -> anyhow::Result<()> {
    let outcome = with_account(source, &name, async |account| {
        account.sign_out().await.with_context(|| format!("cannot sign out of {name}"))
    })?;
    match outcome {
        SignedOut::Already => output::remark(format_args!("Nobody is signed in to {name}.")),
        SignedOut::Revoked => output::remark(format_args!("Signed out of {name}, and revoked its tokens.")),
        SignedOut::Forgotten(why) => {
            output::remark(format_args!("Signed out of {name}."));
            output::warn(format_args!("its tokens are forgotten, but not revoked: {why}"));
        }
    }
    Ok(())
}

/// Does `work` with an upstream's account, and starts no upstream.
fn with_account<T>(
    source: Source,
    name: &str,
    work: impl AsyncFnOnce(&Account) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let (config, redactor) = source.load_for_upstream(name)?;
    executor::block_on(async {
        let accounts = Accounts::new(Store::of(&config), Arc::new(redactor));
        work(&*accounts.named(&config, name)?).await
    })
}

async fn sign_in_with_browser(
    account: &Account,
    redirect_uri: Option<Url>,
    opens_browser: bool,
) -> anyhow::Result<SignedIn> {
    let chosen = redirect_uri.or_else(|| account.redirect_uri().cloned());
    let mut redirect_uri = chosen.map_or_else(|| DEFAULT_REDIRECT_URI.parse(), Ok)?;
    let mut callback = Callback::listen(&mut redirect_uri).await?;
    let (page, pending) = account.begin(&redirect_uri).await?;
    output::remark("Open this address in a browser, and sign in:\n");
    output::line(&page)?;
    output::remark(
        "\nIf the browser is on another machine, it ends at a page that does not load. Paste that page's address here.",
    );
    if opens_browser {
        browser::open(&page);
    }
    let answer = timeout(SIGN_IN_TIMEOUT, async {
        tokio::select! {
            Some(redirect) = callback.redirect(&pending) => Ok((redirect.query.clone(), Some(redirect))),
            Some(query) = pasted(&pending) => Ok((query, None)),
            else => bail!("the input ended before an address was pasted"),
        }
    });
    let (query, redirect) = answer.await.ok().context("nobody signed in within ten minutes")??;
    let finished = account.finish(pending, &query).await;
    if let Some(redirect) = redirect {
        _ = redirect.signed_in.send(finished.is_ok());
    }
    callback.close().await;
    Ok(finished?)
}

/// The query of the first pasted address that answers this sign-in, or `None` at the end of the input.
async fn pasted(pending: &Pending) -> Option<String> {
    let (sender, mut lines) = mpsc::channel(1);
    // A read of standard input cannot be interrupted, so it has a thread that nobody waits for.
    thread::spawn(move || {
        io::stdin().lines().map_while(Result::ok).try_for_each(|line| sender.blocking_send(line))
    });
    loop {
        let line = lines.recv().await?;
        let address = line.trim().trim_matches(['"', '\'', '<', '>']);
        let query = address.split_once('?').map_or(address, |(_, query)| query);
        let query = query.split_once('#').map_or(query, |(query, _)| query);
        if query.contains("code_challenge=") {
            output::warn("that is the address to open; paste the one at which the browser ends");
        } else if pending.is_answered_by(query) {
            return Some(query.to_owned());
        } else if !query.is_empty() {
            output::warn("that is not the answer to this sign-in; paste the whole address, with its `state`");
        }
    }
}
