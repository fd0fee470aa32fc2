//! How long `git clone` takes through the relay.

use std::{fs, path::Path, process::Command, time::Instant};

use anyhow::{Result, ensure};
use tempfile::TempDir;

use crate::{
    Bench,
    client::{Client, Era},
    figures::{Samples, heading, millis},
    gateway::{GatewayKind::*, Upstream},
    http_upstream::REPOSITORY,
};

const ROUNDS: usize = 9;
const FILES: usize = 64;

fn git(folder: &Path, arguments: &[&str]) -> Result<Vec<u8>> {
    let mut git = Command::new("git");
    git.env("GIT_CONFIG_GLOBAL", "/dev/null").args([
        "-c",
        "http.proxy=",
        "-c",
        "user.name=bench",
        "-c",
        "user.email=bench@example.com",
    ]);
    let output = git.current_dir(folder).args(arguments).output()?;
    ensure!(output.status.success(), "git {}: {}", arguments[0], String::from_utf8_lossy(&output.stderr));
    Ok(output.stdout)
}

/// Files of 1 MiB that do not compress, packed already, so that git has as little to do as it can.
fn create(repository: &Path) -> Result<()> {
    fs::create_dir(repository)?;
    for number in 0..FILES {
        let mut noise = vec![0; 1 << 20];
        aws_lc_rs::rand::fill(&mut noise)?;
        fs::write(repository.join(number.to_string()), noise)?;
    }
    let steps: [&[_]; 4] =
        [&["init"], &["add", "."], &["commit", "-m", "Noise"], &["repack", "-ad", "--window=0"]];
    steps.into_iter().try_for_each(|step| git(repository, step).map(drop))
}

pub async fn run(bench: &mut Bench) -> Result<()> {
    create(&bench.http_upstream.repository())?;
    let head = git(&bench.http_upstream.repository(), &["rev-parse", "HEAD"])?;
    let mut rows = Vec::new();
    for kind in bench.selected(&[Portico, Nginx]) {
        let gateway = kind.start(Upstream::Http, &bench.http_upstream)?;
        Client::when_ready(&gateway, Era::Legacy, "echo").await?;
        rows.push((gateway, Samples::default()));
    }
    for _ in 0..ROUNDS {
        for (gateway, time) in &mut rows {
            let url = format!("http://{}/bench/http/{REPOSITORY}", gateway.address);
            let header = format!(
                "http.extraHeader=Authorization: Bearer {}",
                gateway.token.as_deref().unwrap_or_default()
            );
            let copy = TempDir::new()?;
            let started = Instant::now();
            git(copy.path(), &["clone", "--bare", "-c", &header, &url, "."])?;
            time.add(millis(started.elapsed()));
            ensure!(git(copy.path(), &["rev-parse", "HEAD"])? == head, "the clone has another commit");
        }
    }
    heading(&["Gateway", &format!("git clone of {FILES} MiB, ms")]);
    for (gateway, time) in &rows {
        println!("| {} | {time:.0} |", gateway.kind.name());
    }
    if let [(_, ours), (_, baseline)] = &rows[..] {
        bench.targets.at_most("A clone's time over nginx's", ours.over(baseline).median(), 1.1);
    }
    Ok(())
}
