//! The rules that keep the source easy to follow: modules depend one way, a type is in one file, and no test is left out.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use quote::ToTokens;
use syn::{Item, Type, UseTree};
use walkdir::WalkDir;

/// Stands for `lib.rs` or `main.rs`, which can be part of a circle like any module.
const ROOT: &str = "(crate root)";

/// For each top-level module, the others that it names.
type Graph = BTreeMap<String, BTreeSet<String>>;

/// A source file without its test modules, which may use whatever they need.
struct File {
    /// From the crate's `src`.
    path: PathBuf,
    items: Vec<Item>,
}

impl File {
    fn parse(path: impl Into<PathBuf>, text: &str) -> Self {
        let path: PathBuf = path.into();
        let mut items =
            syn::parse_file(text).unwrap_or_else(|error| panic!("{}: {error}", path.display())).items;
        items.retain(|item| !matches!(item, Item::Mod(module) if module.ident == "tests"));
        Self { path, items }
    }

    /// The path of the module that this file holds, which is empty for the crate's root.
    fn module(&self) -> Vec<String> {
        let mut names: Vec<_> =
            self.path.with_extension("").iter().map(|name| name.display().to_string()).collect();
        names.pop_if(|last| ["lib", "main", "mod"].contains(&last.as_str()));
        names
    }
}

/// The `src` folder and the files of each crate in the workspace.
fn crates() -> Vec<(PathBuf, Vec<File>)> {
    let entries = WalkDir::new(".").max_depth(3).into_iter();
    let entries =
        entries.filter_entry(|entry| !["target", "tests"].iter().any(|name| entry.file_name() == *name));
    let folders = entries.flatten().map(|entry| entry.into_path()).filter(|path| path.ends_with("src"));
    let crates: Vec<_> = folders.map(|folder| (folder.clone(), files_in(&folder))).collect();
    assert!(crates.len() > 1, "the workspace's crates were not found");
    crates
}

fn files_in(folder: &Path) -> Vec<File> {
    let paths = WalkDir::new(folder).into_iter().flatten().map(|entry| entry.into_path());
    paths
        .filter(|path| {
            path.extension().is_some_and(|extension| extension == "rs") && !path.ends_with("tests.rs")
        })
        .map(|path| {
            let text = fs::read_to_string(&path).expect("the source is readable");
            File::parse(path.strip_prefix(folder).expect("the file is in the folder"), &text)
        })
        .collect()
}

/// Which top-level module each name in the crate's root comes from, so that a re-export hides nothing.
fn origins(root: &File) -> BTreeMap<String, String> {
    fn add(tree: &UseTree, module: Option<String>, origins: &mut BTreeMap<String, String>) {
        match tree {
            UseTree::Path(path) if path.ident == "self" || path.ident == "crate" => {
                add(&path.tree, module, origins)
            }
            UseTree::Path(path) => add(&path.tree, module.or(Some(path.ident.to_string())), origins),
            UseTree::Group(group) => group.items.iter().for_each(|tree| add(tree, module.clone(), origins)),
            UseTree::Name(name) => origins.extend(module.map(|module| (name.ident.to_string(), module))),
            UseTree::Rename(name) => origins.extend(module.map(|module| (name.rename.to_string(), module))),
            UseTree::Glob(_) => panic!("a glob in a crate's root hides where names come from"),
        }
    }
    let mut origins = BTreeMap::new();
    for item in &root.items {
        match item {
            Item::Use(import) => add(&import.tree, None, &mut origins),
            Item::Mod(module) => origins.extend([(module.ident.to_string(), module.ident.to_string())]),
            _ => {}
        }
    }
    origins
}

/// Collects the names that code takes from the crate's root, by `crate::` or by `depth` times `super::`.
/// It reads tokens rather than syntax, so that it sees inside macros too.
fn names_from_root(tokens: TokenStream, depth: usize, names: &mut BTreeSet<String>) {
    // How many modules below the root the path so far leads, while a relative path is being read.
    let mut levels = None;
    for token in tokens {
        levels = match (token, levels) {
            (TokenTree::Punct(colon), _) if colon.as_char() == ':' => levels,
            (TokenTree::Ident(word), _) if word == "crate" => Some(0),
            (TokenTree::Ident(word), _) if word == "super" => Some(levels.unwrap_or(depth).saturating_sub(1)),
            (TokenTree::Ident(name), Some(0)) => {
                names.insert(name.to_string());
                None
            }
            (TokenTree::Group(group), Some(0)) if group.delimiter() == Delimiter::Brace => {
                let tokens: Vec<_> = group.stream().into_iter().collect();
                let imports = tokens.split(|token| token.to_string() == ",");
                names.extend(imports.filter_map(|import| Some(import.first()?.to_string())));
                None
            }
            (TokenTree::Group(group), _) => {
                names_from_root(group.stream(), levels.unwrap_or(depth), names);
                None
            }
            _ => None,
        };
    }
}

/// Collects every identifier, since code in the crate's root needs no prefix to name a module.
fn identifiers(tokens: TokenStream, names: &mut BTreeSet<String>) {
    let mut tokens = tokens.into_iter().peekable();
    while let Some(token) = tokens.next() {
        let begins_path = tokens.peek().is_some_and(
            |next| matches!(next, TokenTree::Punct(colon) if colon.spacing() == proc_macro2::Spacing::Joint),
        );
        match token {
            TokenTree::Group(group) => identifiers(group.stream(), names),
            // A lower-case word that begins no path is a field or a variable, not a module.
            TokenTree::Ident(name) if begins_path || name.to_string().starts_with(char::is_uppercase) => {
                names.insert(name.to_string());
            }
            _ => {}
        }
    }
}

fn graph(files: &[File]) -> Graph {
    let root = files.iter().find(|file| file.module().is_empty()).expect("a crate has a root");
    let origins = origins(root);
    let mut graph = Graph::new();
    for file in files {
        let module = file.module();
        let mut names = BTreeSet::new();
        for item in &file.items {
            match item {
                _ if !module.is_empty() => names_from_root(item.to_token_stream(), module.len(), &mut names),
                Item::Use(_) | Item::Mod(_) => {}
                _ => identifiers(item.to_token_stream(), &mut names),
            }
        }
        let from = module.first().map_or(ROOT, String::as_str);
        let used = names.iter().map(|name| origins.get(name).map_or(ROOT, String::as_str));
        graph.entry(from.to_owned()).or_default().extend(used.filter(|to| *to != from).map(str::to_owned));
    }
    graph
}

/// What is left of a graph once the modules that are in no circle are taken away, one by one.
fn circles(mut graph: Graph) -> Graph {
    loop {
        let before = graph.clone();
        graph.values_mut().for_each(|used| used.retain(|module| before.contains_key(module)));
        graph.retain(|module, used| !used.is_empty() && before.values().any(|used| used.contains(module)));
        if graph == before {
            return graph;
        }
    }
}

/// The types that have an inherent `impl` in this file, but are defined in another.
fn impls_of_foreign_types(file: &File) -> Vec<String> {
    let defined = file.items.iter().filter_map(|item| match item {
        Item::Struct(item) => Some(&item.ident),
        Item::Enum(item) => Some(&item.ident),
        Item::Type(item) => Some(&item.ident),
        _ => None,
    });
    let defined: BTreeSet<_> = defined.collect();
    let implemented = file.items.iter().filter_map(|item| match item {
        Item::Impl(block) if block.trait_.is_none() => match &*block.self_ty {
            Type::Path(name) => Some(&name.path.segments.last()?.ident),
            _ => None,
        },
        _ => None,
    });
    let is_from_macro = |name: &syn::Ident| {
        let definition = format!("struct {name} ");
        file.items.iter().any(
            |item| matches!(item, Item::Macro(call) if call.mac.tokens.to_string().contains(&definition)),
        )
    };
    implemented
        .filter(|name| !defined.contains(name) && !is_from_macro(name))
        .map(ToString::to_string)
        .collect()
}

#[test]
fn no_crate_has_a_circle_among_its_top_level_modules() {
    let mut report = String::new();
    for (folder, files) in crates() {
        for (module, used) in circles(graph(&files)) {
            report += &format!("{}: {module} uses {used:?}\n", folder.display());
        }
    }
    assert!(report.is_empty(), "these modules are in a circle:\n{report}");
}

#[test]
fn a_types_methods_are_in_the_file_that_defines_it() {
    let mut report = String::new();
    for (folder, files) in crates() {
        for file in &files {
            for name in impls_of_foreign_types(file) {
                report += &format!("{}: impl {name}\n", folder.join(&file.path).display());
            }
        }
    }
    assert!(report.is_empty(), "move these to their type's file, or make them types of their own:\n{report}");
}

#[test]
fn a_circle_is_found_however_its_paths_are_spelt() {
    let modules_in_circle = |path: &str, text: &str| {
        let files = [
            File::parse("lib.rs", "mod a; mod b; mod c; pub use a::A; struct Root(A);"),
            File::parse("a.rs", "use crate::{b::B, c};"),
            File::parse(path, text),
        ];
        circles(graph(&files)).into_keys().collect::<Vec<_>>()
    };
    assert_eq!(modules_in_circle("b.rs", "use crate::A;"), ["a", "b"]);
    assert_eq!(modules_in_circle("b/mod.rs", "use super::{a::A};"), ["a", "b"]);
    assert_eq!(modules_in_circle("b/inner.rs", "fn f() { m!(super::super::a::A) }"), ["a", "b"]);
    assert_eq!(modules_in_circle("b.rs", "use crate::Root;"), [ROOT, "a", "b"]);
    assert!(modules_in_circle("b/inner.rs", "use super::a; mod tests { use crate::A; }").is_empty());
}

#[test]
fn an_impl_away_from_its_type_is_found() {
    let file = File::parse("a.rs", "struct A; impl A {} impl Clone for B {} impl<T> C<T> {}");
    assert_eq!(impls_of_foreign_types(&file), ["C"]);
}

/// The compiler passes over a file that no `mod` names, so the tests in it would never run.
#[test]
fn every_file_of_a_test_suite_is_declared_by_its_parent() {
    // The fixture's child is a program of its own.
    let is_root = |file: &File| file.module().is_empty() || file.path.ends_with("fixture/child.rs");
    let mut undeclared = Vec::new();
    for suite in ["tests/gateway", "config/tests/load"].map(Path::new) {
        let files = files_in(suite);
        assert!(files.len() > 1, "{} was not found", suite.display());
        let mut declared = BTreeSet::new();
        for file in &files {
            declared.extend(file.items.iter().filter_map(|item| match item {
                Item::Mod(child) => Some([file.module(), vec![child.ident.to_string()]].concat()),
                _ => None,
            }));
        }
        let left_out = files.iter().filter(|file| !is_root(file) && !declared.contains(&file.module()));
        undeclared.extend(left_out.map(|file| suite.join(&file.path)));
    }
    assert!(undeclared.is_empty(), "no `mod` names these files: {undeclared:?}");
}
