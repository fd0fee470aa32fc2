//! `portico forget`.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::{Context, bail, ensure};
use portico_approvals::Approvals;
use portico_config::{Config, Login};
use portico_routes::{Grants, TaskStore, end_account_sessions};
use portico_store::Store;
use portico_upstream::{
    credentials::{Accounts, Disconnected, SignedOut},
    folders,
};
use portico_usage::History;

use super::{events::with_events, source::Source};
use crate::{output, redaction, render};

#[derive(clap::Args)]
#[command(after_help = "Examples:
  portico forget user:ada
  portico forget ci -c portico.yaml")]
pub struct Arguments {
    /// The caller, as the journal names them; they need not be in the config any more
    caller: String,
    #[command(flatten)]
    source: Source,
}

pub fn run(Arguments { caller, source }: Arguments) -> anyhow::Result<()> {
    let config = portico_config::load(&source.sources()?)?.config;
    if let Some(list) = config.access.token_list_of(&caller) {
        bail!(
            "`{}` is a position, which may have passed to another token; give `{list}:` and the first 16 digits that \
             `printf %s \"$TOKEN\" | sha256sum` prints, as the admin UI's Accounts page does for a removed token",
            output::inert(&caller)
        );
    }
    let had_anything = with_events(&config, forget(&config, &caller))?;
    ensure!(
        had_anything,
        "nothing is stored for `{}`; give the caller's name as the journal has it, such as `user:ada`",
        output::inert(&caller)
    );
    Ok(())
}

/// Says what it has deleted as it goes, since a later step may fail. Returns whether there was anything.
async fn forget(config: &Config, caller: &str) -> anyhow::Result<bool> {
    let store = Store::of(config);
    // The ways in are closed first, so that the caller stores nothing new meanwhile.
    end_account_sessions(&store, caller).await?;
    let grants = Grants::new(&store).revoke_named(caller, "the operator deleted all that was stored").await?;
    if !grants.is_empty() {
        output::line(format_args!("Revoked {}.", render::counted(grants.len(), "grant")))?;
    }
    let mut had_anything = !grants.is_empty();

    // A user's name may be given in any case, as it may to `grants --revoke`.
    let users = config.access.login().into_iter().flat_map(|login| &login.users);
    let users = users.map(|user| [Login::USER, &user.name].concat());
    let known = users.chain(grants.into_iter().map(|(_, grant)| grant.person.name));
    let mut spellings: BTreeSet<_> = known.filter(|name| name.eq_ignore_ascii_case(caller)).collect();
    spellings.insert(caller.to_owned());

    let accounts = Accounts::unwatched(config, Arc::new(redaction::redactor(config)?));
    for name in &spellings {
        for deleted in accounts.forget(name).await.context("cannot delete the caller's accounts")? {
            had_anything = true;
            report(deleted)?;
        }
        let forgetting = History::new(&store).forget(name).await;
        if let days @ 1.. = forgetting.context("cannot take the caller's name off the daily totals")? {
            had_anything = true;
            output::line(format_args!("Took the name off the totals of {}.", render::counted(days, "day")))?;
        }
        let lasting_name = config.access.lasting_name(name);
        if let requests @ 1.. = Approvals::new(store.clone()).forget(&lasting_name).await? {
            had_anything = true;
            output::line(format_args!("Deleted {} for consent.", render::counted(requests, "request")))?;
        }
        if let tasks @ 1.. = TaskStore::new(&store).forget(&lasting_name).await? {
            had_anything = true;
            output::line(format_args!("Deleted {}.", render::counted(tasks, "task")))?;
        }
        let folder = folders::of_caller(&config.state_dir, &lasting_name);
        if folders::delete(&folder).with_context(|| format!("cannot delete {}", folder.display()))? {
            had_anything = true;
            output::line(format_args!("Deleted {}.", folder.display()))?;
        }
    }
    Ok(had_anything)
}

fn report(Disconnected { upstream, tokens, had_secrets }: Disconnected) -> anyhow::Result<()> {
    let revoked = if matches!(tokens, SignedOut::Revoked) { ", and revoked its tokens" } else { "" };
    let what = if had_secrets { "the account and secrets" } else { "the account" };
    output::line(format_args!("Deleted {what} at {upstream}{revoked}."))?;
    if let SignedOut::Forgotten(why) = tokens {
        output::warn(format_args!("the tokens for {upstream} are deleted, but not revoked: {why}"));
    }
    Ok(())
}
