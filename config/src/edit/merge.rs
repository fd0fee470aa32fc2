//! Joining what was typed into a form with what has changed in the file since the form was shown.

use super::{Form, FormKind};

type Pairs = Vec<(String, String)>;

/// The names of the fields that both sides have changed, each in its own way.
#[derive(Default)]
struct Conflicts(Vec<String>);

impl Conflicts {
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
    let mut conflicts = Conflicts::default();
    let sides = [typed, shown, current];
    // A child and a remote server have different fields, which cannot be joined one by one.
    if sides.iter().any(|form| (form.kind == FormKind::Stdio) != (shown.kind == FormKind::Stdio)) {
        return (conflicts.field("how it is reached", sides), conflicts.0);
    }
    let form = Form {
        other_address: current.other_address.clone(),
        name: conflicts.field("the name", sides.map(|form| &form.name)),
        title: conflicts.field("the title", sides.map(|form| &form.title)),
        description: conflicts.field("the description", sides.map(|form| &form.description)),
        enabled: conflicts.field("the switch", sides.map(|form| &form.enabled)),
        kind: conflicts.field("how it is reached", sides.map(|form| &form.kind)),
        command: conflicts.field("the program", sides.map(|form| &form.command)),
        args: conflicts.field("the arguments", sides.map(|form| &form.args)),
        env: conflicts.pairs(sides.map(|form| &form.env)),
        cwd: conflicts.field("the working directory", sides.map(|form| &form.cwd)),
        install_directory: conflicts
            .field("the install directory", sides.map(|form| &form.install_directory)),
        install_commands: conflicts.field("the install commands", sides.map(|form| &form.install_commands)),
        url: conflicts.field("the address", sides.map(|form| &form.url)),
        headers: conflicts.pairs(sides.map(|form| &form.headers)),
        api_key: conflicts.field("the API key", sides.map(|form| &form.api_key)),
        bearer_token: conflicts.field("the bearer token", sides.map(|form| &form.bearer_token)),
        prefix: conflicts.field("the prefix", sides.map(|form| &form.prefix)),
        oauth: conflicts.field("the OAuth settings", sides.map(|form| &form.oauth)),
        caller_secrets: conflicts.pairs(sides.map(|form| &form.caller_secrets)),
    };
    (form, conflicts.0)
}
