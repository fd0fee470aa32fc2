//! `portico doctor --url`: takes the steps that Claude.ai takes to connect, against a running gateway.
//!
//! The probe goes on after any failure that leaves something to try, such as a private address. It registers no
//! client and signs nobody in. A function here returns `Err(Step)` if no later step can be taken.

mod address;
mod endpoint;
mod issuer;
mod report;
mod resource;
mod rpc;
mod token;
mod tools;

use anyhow::bail;
use clap::error::ErrorKind;
use futures_util::FutureExt;
use reqwest::Url;

use self::{
    report::{Report, Step},
    token::{Expected, Token},
};
use crate::{executor, render};

#[derive(clap::Args)]
#[group(id = "remote")]
pub struct Arguments {
    /// Instead, check that Claude.ai could connect to the gateway that runs at this URL
    #[arg(long, conflicts_with_all = ["config", "env_file"])]
    url: Option<String>,
    /// With --url, also list the tools with this token
    #[arg(long, requires = "url", allow_hyphen_values = true)]
    token: Option<String>,
    /// The same, with the token in this environment variable
    #[arg(long, value_name = "NAME", requires = "url", conflicts_with = "token")]
    token_env: Option<String>,
}

impl Arguments {
    /// The probe that the flags ask for, if any. They are checked here, since clap would quote a secret in them.
    pub fn probe(self) -> Result<Option<Probe>, clap::Error> {
        let wrong = |why: &str| clap::Error::raw(ErrorKind::ValueValidation, format!("{why}\n"));
        let Some(url) = self.url else { return Ok(None) };
        let url = parse(&url).map_err(wrong)?;
        let from_environment = self.token_env.map(std::env::var).transpose();
        let from_environment =
            from_environment.map_err(|_| wrong("the variable that --token-env names is not set"))?;
        let pasted = self.token.or(from_environment);
        let token = pasted.map(|token| Token::new(&token, &url)).transpose().map_err(wrong)?;
        Ok(Some(Probe { url, token }))
    }
}

fn parse(url: &str) -> Result<Url, &'static str> {
    let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or("--url needs a URL such as https://gw.example.com/mcp")?;
    let has_user = !url.username().is_empty() || url.password().is_some();
    if has_user || url.query().is_some() || url.fragment().is_some() {
        return Err(
            "--url takes no user name, query or fragment: a connector's URL cannot carry a credential",
        );
    }
    Ok(url)
}

pub struct Probe {
    url: Url,
    token: Option<Token>,
}

impl Probe {
    pub fn run(self, json: bool) -> anyhow::Result<()> {
        let mut report = Report::new(&self.url, self.token.as_ref().map(Token::redactor).transpose()?);
        executor::block_on(self.take_steps(&mut report).map(Ok))?;
        let printed = render::print_report(&report, json);
        if let Some(check) = report.failures().next() {
            bail!("the first step that fails is {check}");
        }
        printed
    }

    async fn take_steps(&self, report: &mut Report) {
        let response = match self.reach(report).await {
            Ok(response) => response,
            Err(failed) => return report.stop(failed),
        };
        // A static token can work where signing in does not.
        let mut expected = Expected::default();
        if let Err(failed) = self.discover(response, &mut expected, report).await {
            report.stop(failed);
        }
        if let Some(token) = &self.token {
            tools::list(self, token, &expected, report).await;
        }
        report.finish();
    }

    /// Takes the steps up to the endpoint's response to a client that has no token.
    async fn reach(&self, report: &mut Report) -> Result<reqwest::Response, Step> {
        let mut anonymous = rpc::Client::new(self, None);
        let (addresses, response) = tokio::join!(
            address::resolve(&self.url),
            anonymous.request("initialize", rpc::initialize_params())
        );
        let address = address::check("address", &self.url, &addresses);
        let response = match response {
            Ok(response) => response,
            Err(_) if addresses.is_err() => return Err(address),
            Err(error) => {
                report.add(endpoint::unreachable_step(&self.url, &error));
                return Err(address);
            }
        };
        report.add(endpoint::tls(&self.url));
        report.add(address);
        report.add(endpoint::check_no_redirect(&response)?);
        Ok(response)
    }

    /// Takes the steps from that response up to the point where a person would sign in.
    async fn discover(
        &self,
        response: reqwest::Response,
        expected: &mut Expected,
        report: &mut Report,
    ) -> Result<(), Step> {
        let challenge = endpoint::challenge(response).await?;
        let Some(metadata) = resource::find(self, &challenge, report).await? else { return Ok(()) };
        report.add(resource::check(&self.url, &metadata));
        expected.resource = metadata.text("resource").map(str::to_owned);
        let issuer = expected.issuer.insert(resource::issuer(&metadata)?);
        issuer::check(self, issuer, report).await
    }
}
