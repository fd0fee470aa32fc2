//! What a condition reads, as its syntax tree shows. Walking the tree also finds the names that mean nothing.

use std::{
    collections::{BTreeMap, BTreeSet},
    slice,
};

use cel::{
    Env, IdedExpr,
    common::ast::{CallExpr, EntryExpr, Expr, LiteralValue, operators},
};

const CALLER_MEMBERS: [&str; 3] = ["name", "email", "claims"];
const TOOL_MEMBERS: [&str; 4] = ["upstream", "name", "read_only", "destructive"];
pub const MATCHES: &str = "matches";
/// The evaluator recurses, on the stack of a thread that serves calls.
pub const MAX_DEPTH: u16 = 32;

/// What a condition reads of a call.
#[derive(Debug, Default)]
pub struct Mentions {
    /// The arguments that it names.
    pub arguments: BTreeSet<String>,
    /// Those of them whose presence it tests, as with `has`.
    pub tested_arguments: BTreeSet<String>,
    /// The claims that it names, each with whether it takes that claim for a list.
    pub claims: BTreeMap<String, bool>,
    /// Whether it reads the caller's address.
    pub email: bool,
    /// Whether it uses `args` as a whole, and so may read any argument.
    pub(crate) reads_all_arguments: bool,
    /// The names of the members that it reads inside arguments, and the texts that a loop may take for such names.
    pub(crate) inner_members: BTreeSet<String>,
    /// The regular expressions that it gives to `matches`.
    pub(crate) patterns: BTreeSet<String>,
    /// Whether it has a loop that builds a list, as `map` and `filter` do.
    pub(crate) builds_list: bool,
    pub(crate) reads_caller: bool,
    pub(crate) reads_tool: bool,
}

impl Mentions {
    /// The error says what is wrong with the expression, as a phrase that follows its name.
    pub(crate) fn of(expression: &IdedExpr, env: &Env) -> Result<Self, String> {
        let mut walk = Walk { env, found: Self::default(), bound: Vec::new(), depth: 0 };
        walk.visit(expression, false)?;
        Ok(walk.found)
    }

    /// The names that it may look for among the arguments, or in the objects inside them.
    pub(crate) fn names_at(&self, is_top_level: bool) -> impl Iterator<Item = &String> + Clone {
        let arguments = is_top_level.then_some(&self.arguments);
        // A condition that uses `args` as a whole may go on to read its members under another name.
        let inner = (!is_top_level || self.reads_all_arguments).then_some(&self.inner_members);
        arguments.into_iter().chain(inner).flatten()
    }
}

struct Walk<'a> {
    env: &'a Env,
    found: Mentions,
    /// The variables of the comprehensions around the present node.
    bound: Vec<&'a str>,
    depth: usize,
}

impl<'a> Walk<'a> {
    /// `is_list` says whether the node's value is searched with `in`, or iterated over.
    fn visit(&mut self, node: &'a IdedExpr, is_list: bool) -> Result<(), String> {
        let mut root = node;
        let mut path = Vec::new();
        while let Some((operand, member)) = member_access(root) {
            path.insert(0, member);
            root = operand;
        }
        let levels = 1 + path.len();
        self.depth += levels;
        // `"a" in caller.claims.groups` has been taken apart as an access to the member `a`.
        let is_searched = matches!(&node.expr, Expr::Call(call) if call.func_name == operators::IN);
        let list_at =
            if is_searched { Some(path.len().saturating_sub(1)) } else { is_list.then_some(path.len()) };
        match &root.expr {
            _ if self.depth > MAX_DEPTH.into() => Err(too_deep()),
            Expr::Ident(name) if !self.bound.contains(&name.as_str()) => {
                if let ("args", [argument]) = (name.as_str(), &path[..])
                    && is_presence_test(node)
                {
                    self.found.tested_arguments.insert((*argument).into());
                }
                self.variable(name.trim_start_matches('.'), &path, list_at)
            }
            other => {
                self.found.inner_members.extend(path.into_iter().map(String::from));
                self.children(other, list_at == Some(0))
            }
        }?;
        self.depth -= levels;
        Ok(())
    }

    /// `list_at` is how many members of the path lead to a value that is taken for a list, if one is.
    fn variable(&mut self, name: &str, path: &[&str], list_at: Option<usize>) -> Result<(), String> {
        let found = &mut self.found;
        found.reads_caller |= name == "caller";
        found.reads_tool |= name == "tool";
        match (name, path) {
            ("args", []) => found.reads_all_arguments = true,
            ("args", [argument, inner @ ..]) => {
                found.arguments.insert((*argument).into());
                found.inner_members.extend(inner.iter().copied().map(String::from));
            }
            // Only the claims that the configuration names are kept of a token.
            ("caller", [] | ["claims"]) => {
                return Err("must name what it reads of `caller`, as in `caller.claims.groups`".into());
            }
            ("caller", ["claims", claim, ..]) => {
                *found.claims.entry((*claim).into()).or_default() |= list_at == Some(2);
            }
            ("caller", [member, ..]) => {
                require_member(name, member, &CALLER_MEMBERS)?;
                found.email |= *member == "email";
            }
            ("tool", [member, ..]) => require_member(name, member, &TOOL_MEMBERS)?,
            ("tool", []) => {}
            _ if self.env.types().find_type(name).is_some() => {}
            _ => return Err(format!("uses `{name}`, but the variables are `args`, `caller` and `tool`")),
        }
        Ok(())
    }

    fn children(&mut self, expression: &'a Expr, is_list: bool) -> Result<(), String> {
        match expression {
            Expr::Call(call) => self.call(call, is_list),
            Expr::Comprehension(loop_) => {
                self.found.builds_list |= matches!(loop_.accu_init.expr, Expr::List(_));
                self.note_possible_names(&loop_.iter_range);
                self.visit(&loop_.iter_range, true)?;
                self.visit(&loop_.accu_init, false)?;
                let outer = self.bound.len();
                self.bound.extend([&loop_.accu_var, &loop_.iter_var].map(String::as_str));
                self.bound.extend(loop_.iter_var2.as_deref());
                self.visit_all([&loop_.loop_cond, &loop_.loop_step, &loop_.result])?;
                self.bound.truncate(outer);
                Ok(())
            }
            Expr::List(list) => self.visit_all(&list.elements),
            Expr::Map(map) => map.entries.iter().try_for_each(|entry| match &entry.expr {
                EntryExpr::MapEntry(entry) => self.visit_all([&entry.key, &entry.value]),
                EntryExpr::StructField(field) => self.visit(&field.value, false),
            }),
            Expr::Struct(_) | Expr::Unspecified => {
                Err("builds a message, and there are no such types".into())
            }
            Expr::Ident(_) | Expr::Literal(_) | Expr::Select(_) => Ok(()),
        }
    }

    /// Notes a literal text, or those of a list, as in `["force"].exists(name, name in args)`.
    fn note_possible_names(&mut self, node: &IdedExpr) {
        let items = if let Expr::List(list) = &node.expr { &list.elements } else { slice::from_ref(node) };
        self.found.inner_members.extend(items.iter().filter_map(literal_text).map(String::from));
    }

    fn visit_all(&mut self, nodes: impl IntoIterator<Item = &'a IdedExpr>) -> Result<(), String> {
        nodes.into_iter().try_for_each(|node| self.visit(node, false))
    }

    fn call(&mut self, call: &'a CallExpr, is_list: bool) -> Result<(), String> {
        let name = call.func_name.trim_start_matches('.');
        if let Some(Expr::Ident(namespace)) = call.target.as_ref().map(|target| &target.expr)
            && self.env.function(&format!("{namespace}.{name}")).is_some()
        {
            return self.visit_all(&call.args);
        }
        let is_operator = !name.starts_with(char::is_alphabetic) && !name.chars().all(is_name_char);
        if name == MATCHES {
            // A pattern from the arguments would let a caller choose what is compiled.
            let pattern = call.args.last().and_then(literal_text);
            self.found.patterns.insert(pattern.ok_or("must give `matches` its pattern in quotes")?.into());
        } else if !is_operator && self.env.function(name).is_none() {
            return Err(format!("calls `{name}`, and there is no such function"));
        }
        // With two texts of the caller's, the result could be as long as their lengths multiplied.
        let inserted = match name {
            "replace" => call.args.get(1),
            "join" => call.args.first(),
            _ => None,
        };
        if inserted.is_some_and(|text| literal_text(text).is_none()) {
            return Err(format!("must give `{name}` the text that it inserts in quotes"));
        }
        if name == "within" && call.args.len() != 2 || name == "host" && call.args.len() != 1 {
            return Err("must call `within(path, folder)` and `host(url)` with just those arguments".into());
        }
        // A loop over an object compares its members' names, as in `args.exists(name, name == "force")`.
        let is_bound =
            |node: &IdedExpr| matches!(&node.expr, Expr::Ident(name) if self.bound.contains(&&**name));
        if [operators::EQUALS, operators::NOT_EQUALS, operators::IN].contains(&name)
            && call.args.iter().any(is_bound)
        {
            call.args.iter().for_each(|operand| self.note_possible_names(operand));
        }
        if let Some(target) = &call.target {
            // The value of `claim.orValue([])` is the claim itself, if there is one.
            self.visit(target, is_list && name == "orValue")?;
        }
        let mut arguments = call.args.iter().enumerate();
        arguments.try_for_each(|(index, argument)| self.visit(argument, name == operators::IN && index == 1))
    }
}

pub fn too_deep() -> String {
    format!("is nested more than {MAX_DEPTH} levels deep")
}

fn is_name_char(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

fn require_member(variable: &str, member: &str, known: &[&str]) -> Result<(), String> {
    if known.contains(&member) {
        return Ok(());
    }
    Err(format!("reads `{variable}.{member}`, but `{variable}` has `{}`", known.join("`, `")))
}

/// The operand and the member's name, for `a.b`, `has(a.b)`, `a.?b`, `a["b"]` and `"b" in a`.
fn member_access(node: &IdedExpr) -> Option<(&IdedExpr, &str)> {
    let call = match &node.expr {
        Expr::Select(select) => return Some((&select.operand, &select.field)),
        Expr::Call(call) => call,
        _ => return None,
    };
    match (call.func_name.as_str(), &call.args[..]) {
        (operators::INDEX | operators::OPT_INDEX | operators::OPT_SELECT, [operand, name])
        | (operators::IN, [name, operand]) => Some((operand, literal_text(name)?)),
        _ => None,
    }
}

/// Whether a member access has a value even if the member is absent.
fn is_presence_test(access: &IdedExpr) -> bool {
    match &access.expr {
        Expr::Select(select) => select.test,
        Expr::Call(call) => call.func_name != operators::INDEX,
        _ => false,
    }
}

fn literal_text(node: &IdedExpr) -> Option<&str> {
    match &node.expr {
        Expr::Literal(LiteralValue::String(text)) => Some(text.inner()),
        _ => None,
    }
}
