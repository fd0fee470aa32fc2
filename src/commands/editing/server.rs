//! The flags that describe a new upstream.

use std::path::Path;

use portico_config::{
    Process,
    edit::{Form, FormKind, SignIn},
};

#[derive(clap::Args)]
pub struct Server {
    /// What to call it, which also goes before the names of its tools
    name: String,
    /// The program to start and its arguments, after `--`
    #[arg(value_name = "COMMAND", required_unless_present = "url", conflicts_with = "url")]
    command: Vec<String>,
    /// The address of a remote server
    #[arg(long)]
    url: Option<String>,
    /// How it is spoken to [default: stdio for a command, and what the server speaks for a URL]
    #[arg(short, long, value_name = "KIND")]
    transport: Option<Transport>,
    /// A variable for the command; a name alone takes this shell's value
    #[arg(short, long, value_name = "NAME=VALUE")]
    env: Vec<String>,
    /// The folder that the command starts in [default: the config file's]
    #[arg(long, value_name = "DIR")]
    cwd: Option<String>,
    /// A header for every request to the URL
    #[arg(short = 'H', long, value_name = "NAME: VALUE")]
    header: Vec<String>,
    /// The server needs a sign-in, which `portico login` then does
    #[arg(long)]
    oauth: bool,
    /// Sign in as this OAuth client, which you have registered with the server
    #[arg(long, value_name = "ID")]
    client_id: Option<String>,
    /// Take that client's secret from the variable MCP_CLIENT_SECRET
    #[arg(long, requires = "client_id")]
    client_secret: bool,
    /// What it is for
    #[arg(long, value_name = "TEXT")]
    description: Option<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Transport {
    Stdio,
    Http,
    Sse,
}

/// Wrong usage. These flags are checked here and not by clap, whose messages would quote a secret.
type Usage<T> = Result<T, String>;

impl Server {
    /// The entry for a config file in `folder`.
    pub fn into_form(mut self, process: &Process, folder: &Path) -> Usage<Form> {
        // `claude mcp add` takes a URL in the command's place.
        if let [word] = self.command.as_slice()
            && (word.starts_with("http://") || word.starts_with("https://"))
        {
            self.url = self.command.pop();
        }
        let form = match self.url.take() {
            Some(url) => self.remote(url, process)?,
            None => self.child(process, folder)?,
        };
        Ok(Form { name: self.name, description: self.description.unwrap_or_default(), enabled: true, ..form })
    }

    fn child(&self, process: &Process, folder: &Path) -> Usage<Form> {
        if matches!(self.transport, Some(Transport::Http | Transport::Sse)) {
            return Err("this --transport needs a URL that begins with http:// or https://".into());
        }
        if !self.header.is_empty() || self.oauth || self.client_id.is_some() {
            return Err("--header, --oauth and --client-id are for a URL; a command takes --env".into());
        }
        let (program, args) = self.command.split_first().ok_or("give a command after `--`, or --url")?;
        if is_assignment(program) {
            return Err("the command looks like NAME=VALUE; give each variable an --env of its own".into());
        }
        // The config's paths count from its own folder, and those that were typed count from this one.
        let is_elsewhere = folder != process.working_dir;
        let anchored = |path: &String| match is_elsewhere {
            true => process.resolve(Path::new(path)).display().to_string(),
            false => path.clone(),
        };
        let is_here = |word: &String| {
            !word.is_empty() && Path::new(word).is_relative() && process.working_dir.join(word).exists()
        };
        let is_path = Path::new(program).components().count() > 1;
        let here = (is_elsewhere && args.iter().any(is_here)).then(|| ".".to_owned());
        Ok(Form {
            kind: FormKind::Stdio,
            command: if is_path && is_here(program) { anchored(program) } else { program.clone() },
            args: args.to_vec(),
            env: self.env.iter().map(|flag| variable(flag, process)).collect::<Usage<_>>()?,
            cwd: self.cwd.as_ref().or(here.as_ref()).map(anchored).unwrap_or_default(),
            ..Form::default()
        })
    }

    fn remote(&self, url: String, process: &Process) -> Usage<Form> {
        if !self.env.is_empty() || self.cwd.is_some() {
            return Err("--env and --cwd are for a command; a URL takes --header".into());
        }
        let kind = match self.transport {
            None => FormKind::Remote,
            Some(Transport::Http) => FormKind::Http,
            Some(Transport::Sse) => FormKind::Sse,
            Some(Transport::Stdio) => return Err("--transport stdio needs a command, not a URL".into()),
        };
        let client_secret = match self.client_secret {
            true => shell_value("MCP_CLIENT_SECRET", process)
                .ok_or("--client-secret needs the secret in the variable MCP_CLIENT_SECRET")?,
            false => String::new(),
        };
        let client_id = self.client_id.clone().unwrap_or_default();
        let signs_in = self.oauth || self.client_id.is_some();
        Ok(Form {
            kind,
            url,
            headers: self.header.iter().map(|flag| header(flag)).collect::<Usage<_>>()?,
            oauth: signs_in.then(|| SignIn { client_id, client_secret, ..SignIn::default() }),
            ..Form::default()
        })
    }
}

/// A path may have a `=` too, but then has a `/` or a `.` before it.
fn is_assignment(word: &str) -> bool {
    let is_name = |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    word.split_once('=').is_some_and(|(name, _)| is_name(name))
}

fn variable(flag: &str, process: &Process) -> Usage<(String, String)> {
    let pair = match flag.split_once('=') {
        Some((name, value)) => Some((name.to_owned(), value.to_owned())),
        None => shell_value(flag, process).map(|value| (flag.to_owned(), value)),
    };
    let pair = pair.filter(|(name, _)| !name.is_empty());
    pair.ok_or_else(|| "--env takes NAME=VALUE, or the name of a variable that is set in this shell".into())
}

fn header(flag: &str) -> Usage<(String, String)> {
    let pair = flag.split_once(':').map(|(name, value)| (name.trim().to_owned(), value.trim().to_owned()));
    let pair = pair.filter(|(name, value)| !name.is_empty() && !value.is_empty());
    pair.ok_or_else(|| "--header takes a name and a value, as in 'Authorization: Bearer TOKEN'".into())
}

fn shell_value(name: &str, process: &Process) -> Option<String> {
    Some(process.variables.get(std::ffi::OsStr::new(name))?.to_str()?.to_owned())
}
