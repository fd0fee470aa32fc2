//! Compiling and evaluating one `when`.

use std::{
    collections::HashMap,
    fmt,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use cel::{
    Context, Deadline, DeclarationError, Env, ExecutionError, FunctionContext, IdedExpr, Interrupt,
    RuntimeOptions,
    common::{
        types::{CelBool, CelList, CelString},
        value::CowVal,
    },
    context::VariableResolver,
    extensions,
};
use portico_protocol::{Caller, Target, printable};
use regex::Regex;

use crate::{
    Arguments, Mentions, functions,
    mentions::{MATCHES, MAX_DEPTH, too_deep},
    reader::{Value, convert, map, text},
};

const MAX_SOURCE_BYTES: usize = 8 << 10;
/// The parser does not count a chain such as `a.b.c` against its depth limit, and recurses once for each link.
const PARSER_STACK_BYTES: usize = 64 << 20;
/// How many elements `all`, `exists`, `map` and `filter` may visit in one evaluation, together.
const MAX_ITERATIONS: u64 = 10_000;
/// One iteration may search megabytes of text, so their number alone does not bound the time.
const EVALUATION_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_BUILT_BYTES: usize = 64 << 20;

static ENV: LazyLock<Arc<Env>> =
    LazyLock::new(|| environment().expect("no function is declared twice").into());

fn environment() -> Result<Env, DeclarationError> {
    fn within(path: &CelString<'_>, folder: &CelString<'_>) -> Result<CelBool, ExecutionError> {
        functions::within(path, folder)
            .map(CelBool::from)
            .map_err(|why| ExecutionError::function_error("within", why))
    }

    fn host(url: &CelString<'_>) -> Result<CelString<'static>, ExecutionError> {
        functions::host(url).map(CelString::from).map_err(|why| ExecutionError::function_error("host", why))
    }

    let mut env = Env::stdlib();
    env.set_options(RuntimeOptions::default().with_max_iterations(MAX_ITERATIONS));
    env.add_extension(extensions::strings)?;
    cel::add_overload!(env, fn within: (CelString, CelString) -> Result<CelBool>)?;
    cel::add_overload!(env, fn host: (CelString) -> Result<CelString>)?;
    Ok(env)
}

/// What is wrong with a condition, as a phrase that follows its name. It quotes no literal, which may be a secret.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct CompileError(String);

/// Why a condition is neither true nor false of a call. It quotes no value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct EvaluationError(String);

/// A compiled CEL expression.
pub struct Condition {
    source: String,
    expression: IdedExpr,
    mentions: Mentions,
    /// The functions, with this condition's compiled patterns.
    functions: Context<'static, 'static>,
}

impl Condition {
    /// Parses an expression, and checks that all its names mean something.
    pub fn compile(source: &str) -> Result<Self, CompileError> {
        if source.len() > MAX_SOURCE_BYTES {
            return Err(CompileError(format!("is longer than {} KiB", MAX_SOURCE_BYTES >> 10)));
        }
        let (expression, mentions) = parse(source)?;
        let compile = |pattern: &String| Some((pattern.clone(), Regex::new(pattern).ok()?));
        let patterns = mentions.patterns.iter().map(compile).collect::<Option<_>>();
        let patterns =
            patterns.ok_or_else(|| CompileError("gives `matches` an invalid regular expression".into()))?;
        let mut functions = Context::with_env(Arc::clone(&ENV));
        functions
            .add_function(MATCHES, matcher(patterns))
            .map_err(|error| CompileError(error.to_string()))?;
        Ok(Self { source: source.into(), expression, mentions, functions })
    }

    /// What it reads of a call.
    pub fn mentions(&self) -> &Mentions {
        &self.mentions
    }

    /// Whether it is true of a call. `arguments` must have been read for this condition.
    pub fn holds(
        &self,
        arguments: &Arguments<'_>,
        caller: &Caller,
        tool: &Target,
    ) -> Result<bool, EvaluationError> {
        let variables = Variables {
            arguments,
            caller: self.mentions.reads_caller.then(|| self.caller(caller)),
            tool: self.mentions.reads_tool.then(|| tool_value(tool)),
        };
        let deadline = Deadline::after(EVALUATION_TIMEOUT);
        // Each step of a loop that builds a list may keep a copy of the longest text.
        let bytes_per_step = if self.mentions.builds_list { arguments.longest_text } else { 0 };
        let built = AtomicUsize::new(0);
        let is_too_costly =
            || built.fetch_add(bytes_per_step, Relaxed) > MAX_BUILT_BYTES || deadline.is_interrupted();
        let mut context = self.functions.new_inner_scope();
        context.set_variable_resolver(&variables);
        context.set_interrupt(&is_too_costly);
        match context.resolve(&self.expression) {
            Ok(cel::Value::Bool(holds)) => Ok(holds),
            Ok(_) => Err(EvaluationError("its result is neither true nor false".into())),
            Err(error) => Err(EvaluationError(self.explain(&error))),
        }
    }

    fn caller<'a>(&'a self, caller: &'a Caller) -> Value<'a> {
        let claims = self.mentions.claims.iter().filter_map(|(name, is_list)| {
            let claim = caller.claim(name)?;
            // Many issuers write a list of one group as a plain string.
            let value: Value<'a> = match *is_list && claim.is_string() {
                true => Box::new(CelList::from(vec![convert(claim)])),
                false => convert(claim),
            };
            Some((name.as_str(), value))
        });
        let email = caller.email().map(|email| ("email", text(email)));
        map([("name", text(caller.name())), ("claims", map(claims))].into_iter().chain(email))
    }

    /// The library's own messages quote the values, which must stay out of the journal.
    fn explain(&self, error: &ExecutionError) -> String {
        match error {
            ExecutionError::NoSuchKey(name) if self.names(name) => {
                format!("`{}` is missing", printable(name, 64))
            }
            ExecutionError::NoSuchKey(_) | ExecutionError::IndexOutOfBounds(_) => {
                "something that it reads is missing".into()
            }
            ExecutionError::FunctionError { function, message }
                if ["within", "host"].contains(&&**function) =>
            {
                message.clone()
            }
            ExecutionError::FunctionError { function, .. } => {
                format!("`{function}` cannot take such a value")
            }
            ExecutionError::IterationBudgetExceeded { limit } => {
                format!("it would visit over {limit} elements")
            }
            ExecutionError::Interrupted => {
                format!("it takes over {EVALUATION_TIMEOUT:?} or {} MiB", MAX_BUILT_BYTES >> 20)
            }
            ExecutionError::DivisionByZero(_)
            | ExecutionError::RemainderByZero(_)
            | ExecutionError::Overflow(..) => "a number is out of range".into(),
            _ => "a value is not of the type that it expects".into(),
        }
    }

    /// Whether the condition itself spells out this member's name.
    fn names(&self, name: &str) -> bool {
        let Mentions { arguments, inner_members, claims, .. } = &self.mentions;
        name == "email"
            || arguments.contains(name)
            || inner_members.contains(name)
            || claims.contains_key(name)
    }
}

impl PartialEq for Condition {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
    }
}

// The source may hold a secret that a variable has put there.
impl fmt::Debug for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Condition").finish_non_exhaustive()
    }
}

fn parse(source: &str) -> Result<(IdedExpr, Mentions), CompileError> {
    let parse_and_check = || {
        let expression = ENV.parser().max_recursion_depth(MAX_DEPTH).parse(source).map_err(syntax_error)?;
        let mentions = Mentions::of(&expression, &ENV).map_err(CompileError)?;
        Ok((expression, mentions))
    };
    thread::scope(|scope| {
        let parser =
            thread::Builder::new().stack_size(PARSER_STACK_BYTES).spawn_scoped(scope, parse_and_check);
        let parser = parser.map_err(|error| CompileError(format!("cannot be compiled: {error}")))?;
        parser.join().unwrap_or_else(|_| Err(CompileError("is not valid CEL".into())))
    })
}

fn syntax_error(errors: cel::ParseErrors) -> CompileError {
    let first = errors.errors.first();
    CompileError(match first.map(|error| error.pos) {
        _ if first.is_some_and(|error| error.msg.contains("Recursion limit")) => too_deep(),
        Some((1, column)) => format!("is not valid CEL, at its character {column}"),
        Some((line @ 2.., column)) => format!("is not valid CEL, at character {column} of its line {line}"),
        _ => "is not valid CEL".into(),
    })
}

type Function = Box<
    dyn for<'a, 'b> Fn(&mut FunctionContext<'a, 'b>) -> Result<CowVal<'a, 'b>, ExecutionError> + Send + Sync,
>;

/// CEL's `matches`, as a method or as a function, for patterns that have been compiled.
fn matcher(patterns: HashMap<String, Regex>) -> Function {
    Box::new(move |call| {
        let mut texts = call.this.iter().chain(&call.args).map(|value| value.downcast_ref::<CelString<'_>>());
        let found = match (texts.next(), texts.next(), texts.next()) {
            (Some(Some(text)), Some(Some(pattern)), None) => {
                patterns.get(pattern.inner()).map(|it| it.is_match(text))
            }
            _ => None,
        };
        let found =
            found.ok_or_else(|| ExecutionError::function_error(MATCHES, "it takes a text and a pattern"))?;
        Ok(CowVal::owned(CelBool::from(found)))
    })
}

fn tool_value(tool: &Target) -> Value<'_> {
    map([
        ("upstream", text(&*tool.upstream)),
        ("name", text(&*tool.name)),
        ("read_only", Box::new(CelBool::from(tool.hints.is_read_only)) as Value<'_>),
        ("destructive", Box::new(CelBool::from(tool.hints.is_destructive))),
    ])
}

/// Lends the variables to an evaluation, so that the arguments are not copied for each rule.
struct Variables<'a> {
    arguments: &'a Arguments<'a>,
    caller: Option<Value<'a>>,
    tool: Option<Value<'a>>,
}

impl VariableResolver for Variables<'_> {
    fn resolve<'b>(&'b self, variable: &str) -> Option<CowVal<'b, 'b>> {
        let value = match variable {
            "args" => &self.arguments.value,
            "caller" => self.caller.as_ref()?,
            "tool" => self.tool.as_ref()?,
            _ => return None,
        };
        Some(CowVal::Borrowed(&**value))
    }
}
