//! Seeded runs of edits with awkward values, on files in awkward styles. None may be refused, each must
//! read back as it was asked for, and the upstream that none of them concerns must keep its bytes.
//! Every comment on a line of its own must stay too.

use fastrand::Rng;
use portico_config::edit::{Edit, Form, FormKind};

use crate::{Machine, editing::child};

/// Each file, with `@` in the place of the upstream that no edit may touch, and then that upstream's text.
const FILES: [(&str, &str, &str); 11] = [
    (
        "yaml",
        "upstreams: # top\n@  # own 1\n  - name: a\n    # own 2\n    command: x\n    args:\n      # own 3\n      - one\n      # own 4\n      - two\n    env:\n      # own 5\n      A: b\n      # own 6\n\n  # own 7\n# end",
        "  - name: keep\n    command: k\n",
    ),
    (
        "json",
        "{\"mcpServers\": { // top\n@,\n// own 1\n\"a\": {\n/* own 2 */\n\"command\": \"x\",\n\"args\": [\n// own 3\n\"one\"\n// own 4\n],\n\"env\": {\n// own 5\n\"A\": \"b\"\n}\n// own 6\n}\n// own 7\n}}",
        "\"keep\": {\"command\": \"k\"}",
    ),
    (
        "yaml",
        "# top\nupstreams:\n@  - name: a\n    command: x\n    args:\n      - one\n      - two\n    env:\n      A: b\n# end\n",
        "  # own\n  - name: keep # why\n    command: 'k'\n",
    ),
    (
        "yaml",
        "upstreams:\n- command: x\n  args:\n  - one\n  name: a\n@page_size: 0",
        "- name: keep\n  command: k # why\n",
    ),
    (
        "yaml",
        "---\n   upstreams:\n@        -    name: a\n             command: x\n             env:\n              A:   b\n...\n",
        "        -    {name: keep,   command: k}\n",
    ),
    (
        "yaml",
        "upstreams:\n@  -\n    name: a\n    command: x\n    description: |\n      two\n      lines\n    env: { A: b }\n    args: [ ]",
        "  - name: keep\n    command: k\n    description: >-\n      folded\n      text\n",
    ),
    (
        "yaml",
        "upstreams: [@, {name: a, command: x, args: [one, two], env: {A: b}}] # end\n",
        "{name: keep, command: k}",
    ),
    (
        "yaml",
        "{\n  \"upstreams\": [\n    {\n      \"name\": \"a\",\n      \"command\": \"x\"\n    },\n    @\n  ]\n}\n",
        "{\"name\":\"keep\",\"command\":\"k\"}",
    ),
    (
        "yaml",
        "x-env: &env {A: b}\nx-base: &base\n  command: x\n  args: [one]\nupstreams:\n  - <<: *base\n    name: a\n    env: *env\n@",
        "  - {<<: *base, name: keep, env: *env}\n",
    ),
    (
        "json",
        "{\r\n\t// top\r\n\t\"mcpServers\": {\r\n\t\t@\r\n\t\t\"a\": {\"command\": \"x\", \"args\": [1, \"two\",],},\r\n\t},\r\n}",
        "\"keep\": {\"command\": \"k\", \"n\": 1.0}, /* why */",
    ),
    (
        "json",
        "{\"servers\":{\"a\":{\"command\":\"y\"},\"a\":{\"command\":\"x\",\"env\":{\"A\":1}},@}}",
        "\"keep\":{\"command\":\"k\"}",
    ),
];

const PIECES: [&str; 40] = [
    "a",
    "b c",
    "\n",
    "\r\n",
    "\t",
    " ",
    "#",
    " #",
    ": ",
    ":",
    "- ",
    "-",
    "${V:-v}",
    "$${",
    "${",
    "}",
    "{",
    "[",
    "]",
    ",",
    "\"",
    "'",
    "\\",
    "null",
    "~",
    "true",
    "1.10",
    "&x",
    "*x",
    "!",
    "|",
    ">",
    "%",
    "---",
    "...",
    "?",
    "é😀",
    "\u{1b}",
    "\u{85}\u{2028}",
    "\u{a0}\u{feff}",
];

fn text(rng: &mut Rng) -> String {
    (0..rng.usize(..4)).map(|_| PIECES[rng.usize(..PIECES.len())]).collect()
}

fn mutate(form: &mut Form, rng: &mut Rng) {
    match rng.u8(..10) {
        0 => form.description = text(rng),
        1 => form.enabled ^= true,
        2 => form.args.insert(rng.usize(..=form.args.len()), text(rng)),
        3 if !form.args.is_empty() => drop(form.args.remove(rng.usize(..form.args.len()))),
        4 => rng.shuffle(&mut form.args),
        5 => {
            let name = format!("{}{}", text(rng), rng.u8(..3));
            form.env.retain(|(other, _)| *other != name);
            form.env.push((name, text(rng)));
        }
        6 if !form.env.is_empty() => drop(form.env.remove(rng.usize(..form.env.len()))),
        7 => form.install_commands = (0..rng.u8(..3)).map(|_| text(rng)).collect(),
        8 => form.name = format!("n{}", rng.u32(..)),
        _ => form.env.iter_mut().for_each(|(_, value)| *value = text(rng)),
    }
}

/// Changes the model, and gives the edit that should do the same to the file.
fn step(model: &mut Vec<Form>, rng: &mut Rng) -> Edit {
    let others: Vec<_> = (0..model.len()).filter(|&index| model[index].name != "keep").collect();
    let Some(index) = rng.choice(others).filter(|_| rng.u8(..6) > 0) else {
        let mut form = child(&format!("n{}", rng.u32(..)));
        (0..6).for_each(|_| mutate(&mut form, rng));
        model.push(form.clone());
        return Edit::Add(form);
    };
    let name = model[index].name.clone();
    let form = &mut model[index];
    match rng.u8(..10) {
        0 => {
            model.remove(index);
            return Edit::Delete { name };
        }
        1 => {
            return Edit::PresentTool {
                upstream: name,
                tool: format!("t{}", text(rng)),
                name: String::new(),
                description: text(rng),
            };
        }
        2 => {
            return Edit::SwitchTool {
                upstream: name,
                tool: format!("t{}", rng.u8(..2)),
                on: rng.bool(),
                offered: Vec::new(),
            };
        }
        3 if form.kind == FormKind::Stdio => {
            *form = Form {
                kind: FormKind::Sse,
                url: "http://127.0.0.1:1".into(),
                command: String::new(),
                ..child(&name)
            };
        }
        _ if form.kind != FormKind::Stdio => *form = child(&name),
        _ => (0..rng.u8(1..4)).for_each(|_| mutate(form, rng)),
    }
    Edit::Change { name, form: form.clone() }
}

fn sorted(mut forms: Vec<Form>) -> Vec<Form> {
    forms.iter_mut().for_each(|form| form.env.sort());
    forms
}

#[test]
fn every_edit_reads_back_and_spares_the_rest() {
    let mut failures = Vec::new();
    for (seed, (format, file, bystander)) in (0..).zip(FILES.iter().cycle().take(8 * FILES.len())) {
        let mut rng = Rng::with_seed(seed);
        let file = file.replace('@', bystander);
        let machine = if *format == "json" { Machine::json(&file) } else { Machine::yaml(&file) };
        let mut model = machine.files().upstreams();
        for _ in 0..10 {
            let before = machine.text();
            let edit = step(&mut model, &mut rng);
            let saved = machine.draft(&edit).and_then(|draft| draft.save());
            let after = machine.text();
            let is_spared = [*bystander, "# top", "// top", "# end"]
                .iter()
                .all(|kept| after.contains(kept) == file.contains(kept))
                && after.matches(" own ").count() == file.matches(" own ").count();
            if saved.is_err() || !is_spared || sorted(machine.files().upstreams()) != sorted(model.clone()) {
                let asked: Vec<_> =
                    model.iter().map(|form| (&form.name, &form.description, &form.args, &form.env)).collect();
                failures
                    .push(format!("seed {seed}: {edit:?} gave {saved:?}\n{asked:?}\n{before}\n=>\n{after}"));
                break;
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
}
