//! Joining what was typed into a form with what has changed in the file since the form was shown.

use super::{Form, Kind};

type Pairs = Vec<(String, String)>;

/// The names of the fields that both sides have changed, each in its own way.
#[derive(Default)]
struct Clashes(Vec<String>);

impl Clashes {
    fn field<T: Clone + PartialEq>(&mut self, name: &str, [typed, shown, current]: [&T; 3]) -> T {
        if typed == shown {
            return current.clone();
        }
        self.0.extend((current != shown && current != typed).then(|| name.to_owned()));
        typed.clone()
    }

    /// Each variable or header is a field of its own.
    fn pairs(&mut self, sides @ [typed, _, current]: [&Pairs; 3]) -> Pairs {
        let added = current.iter().filter(|(name, _)| typed.iter().all(|(other, _)| other != name));
        let merged = typed.iter().chain(added).filter_map(|(name, _)| {
            let values = sides.map(|pairs| pairs.iter().find(|(key, _)| key == name).map(|(_, value)| value));
            Some((name.clone(), self.field(name, values.each_ref())?.clone()))
        });
        merged.collect()
    }
}

/// Does the work of [`Form::merged`].
pub fn merge(typed: &Form, shown: &Form, current: &Form) -> (Form, Vec<String>) {
    let mut clashes = Clashes::default();
    let sides = [typed, shown, current];
    // A child and a remote server have different fields, which cannot be joined one by one.
    if sides.iter().any(|form| (form.kind == Kind::Stdio) != (shown.kind == Kind::Stdio)) {
        return (clashes.field("how it is reached", sides), clashes.0);
    }
    let form = Form {
        name: clashes.field("the name", sides.map(|form| &form.name)),
        title: clashes.field("the title", sides.map(|form| &form.title)),
        description: clashes.field("the description", sides.map(|form| &form.description)),
        enabled: clashes.field("the switch", sides.map(|form| &form.enabled)),
        kind: clashes.field("how it is reached", sides.map(|form| &form.kind)),
        command: clashes.field("the program", sides.map(|form| &form.command)),
        args: clashes.field("the arguments", sides.map(|form| &form.args)),
        env: clashes.pairs(sides.map(|form| &form.env)),
        cwd: clashes.field("the working directory", sides.map(|form| &form.cwd)),
        install_directory: clashes.field("the install directory", sides.map(|form| &form.install_directory)),
        install_commands: clashes.field("the install commands", sides.map(|form| &form.install_commands)),
        url: clashes.field("the address", sides.map(|form| &form.url)),
        headers: clashes.pairs(sides.map(|form| &form.headers)),
        api_key: clashes.field("the API key", sides.map(|form| &form.api_key)),
        bearer_token: clashes.field("the bearer token", sides.map(|form| &form.bearer_token)),
        prefix: clashes.field("the prefix", sides.map(|form| &form.prefix)),
        oauth: clashes.field("the OAuth settings", sides.map(|form| &form.oauth)),
    };
    (form, clashes.0)
}
