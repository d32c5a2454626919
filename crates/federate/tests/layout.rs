//! Checks the imports within each crate. Cargo checks those between crates.
//!
//! Sibling modules form no cycle, at any depth, and no controller imports another. A module counts with all that is
//! below it, and a path is followed through `use` declarations to the module that defines its item. Test code is exempt.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use syn::{Attribute, Item, UseTree, visit::Visit};

const CONTROLLERS: [&str; 8] =
    ["account_tokens", "cloud", "cluster_set", "dns", "ingress_uid", "profiles", "status", "sync"];

/// A path's segments. Those of a module start below the crate's root.
type Segments = Vec<String>;

/// What one module's own source mentions.
#[derive(Default)]
struct Module {
    /// The path that each `use` gives a name to, as written.
    imports: BTreeMap<String, Segments>,
    /// Every path that it imports or spells out, as written.
    paths: Vec<Segments>,
}

impl Module {
    fn import(&mut self, prefix: &[String], tree: &UseTree) {
        let extended = |name: &syn::Ident| match name == "self" && !prefix.is_empty() {
            true => prefix.to_vec(),
            false => [prefix, &[name.to_string()]].concat(),
        };
        let (path, alias) = match tree {
            UseTree::Path(path) => return self.import(&extended(&path.ident), &path.tree),
            UseTree::Group(group) => return group.items.iter().for_each(|tree| self.import(prefix, tree)),
            UseTree::Glob(_) => return self.paths.push(prefix.to_vec()),
            UseTree::Name(name) => (extended(&name.ident), None),
            UseTree::Rename(rename) => (extended(&rename.ident), Some(rename.rename.to_string())),
        };
        self.imports.extend(alias.or(path.last().cloned()).map(|name| (name, path.clone())));
        self.paths.push(path);
    }
}

impl Visit<'_> for Module {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        if !is_test(&item.attrs) {
            self.import(&[], &item.tree);
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.paths.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        }
        syn::visit::visit_path(self, path);
    }
}

fn is_test(attributes: &[Attribute]) -> bool {
    let lists = attributes.iter().filter_map(|attribute| attribute.meta.require_list().ok());
    lists.into_iter().any(|list| list.path.is_ident("cfg") && list.tokens.to_string() == "test")
}

fn parse(file: &Path) -> Vec<Item> {
    let source = std::fs::read_to_string(file).unwrap_or_else(|error| panic!("{}: {error}", file.display()));
    syn::parse_file(&source).unwrap_or_else(|error| panic!("{}: {error}", file.display())).items
}

/// For each module, the modules that its source uses.
type Uses = BTreeMap<Segments, BTreeSet<Segments>>;

#[derive(Default)]
struct Crate(BTreeMap<Segments, Module>);

impl Crate {
    fn add(&mut self, sources: &Path, at: Segments, items: &[Item]) {
        let mut module = Module::default();
        for item in items {
            match item {
                Item::Mod(child) if is_test(&child.attrs) => {}
                Item::Mod(child) => {
                    let at = [&at[..], &[child.ident.to_string()]].concat();
                    let base = sources.join(at.join("/"));
                    let file = Some(base.with_extension("rs")).filter(|file| file.exists());
                    match &child.content {
                        Some((_, items)) => self.add(sources, at, items),
                        None => self.add(sources, at, &parse(&file.unwrap_or(base.join("mod.rs")))),
                    }
                }
                other => module.visit_item(other),
            }
        }
        self.0.insert(at, module);
    }

    /// The module that a path names or that defines its item, seen from `from`; `None` for another crate's.
    fn resolve(&self, from: &[String], path: &[String]) -> Option<Segments> {
        let mut at = from.to_vec();
        for (index, segment) in path.iter().enumerate() {
            let child = [&at[..], std::slice::from_ref(segment)].concat();
            match (segment.as_str(), self.0[&at].imports.get(segment)) {
                ("crate", _) => at.clear(),
                ("self", _) => {}
                ("super", _) => drop(at.pop()),
                _ if self.0.contains_key(&child) => at = child,
                (_, Some(import)) if import[0] == *segment => return None,
                (_, Some(import)) => return self.resolve(&at, &[import, &path[index + 1..]].concat()),
                _ => return (index > 0).then_some(at),
            }
        }
        Some(at)
    }

    fn uses(&self) -> Uses {
        let used =
            |at, module: &Module| module.paths.iter().filter_map(|path| self.resolve(at, path)).collect();
        self.0.iter().map(|(at, module)| (at.clone(), used(at, module))).collect()
    }
}

/// For each pair of siblings of which the first uses the second: one place where it does.
fn sibling_imports(uses: &Uses) -> BTreeMap<(Segments, Segments), String> {
    let pairs = uses.iter().flat_map(|(from, used)| used.iter().map(move |to| (from, to)));
    let between_siblings = |(from, to): (&Segments, &Segments)| {
        let depth = from.iter().zip(to).position(|(from, to)| from != to)?;
        let example = format!("{} uses {}", from.join("::"), to.join("::"));
        Some(((from[..=depth].to_vec(), to[..=depth].to_vec()), example))
    };
    pairs.filter_map(between_siblings).collect()
}

/// The imports that are part of a cycle.
fn cycles(uses: &Uses) -> Vec<String> {
    let imports = sibling_imports(uses);
    let leads_back = |(from, to): &(Segments, Segments)| {
        let (mut reached, mut next) = (BTreeSet::new(), vec![to]);
        while let Some(module) = next.pop() {
            if reached.insert(module) {
                next.extend(imports.keys().filter(|(user, _)| user == module).map(|(_, used)| used));
            }
        }
        reached.contains(from)
    };
    imports.iter().filter(|(pair, _)| leads_back(pair)).map(|(_, example)| example.clone()).collect()
}

/// Cargo runs a test in its package's directory, whose parent holds every crate.
fn crates() -> PathBuf {
    PathBuf::from("..")
}

fn uses_in(name: &str) -> Uses {
    let sources = crates().join(name).join("src");
    let root = Some(sources.join("lib.rs")).filter(|file| file.exists()).unwrap_or(sources.join("main.rs"));
    let mut found = Crate::default();
    found.add(&sources, Vec::new(), &parse(&root));
    found.uses()
}

#[test]
fn no_modules_form_a_cycle() {
    let mut found = Vec::new();
    for entry in std::fs::read_dir(crates()).unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        found.extend(cycles(&uses_in(&name)).into_iter().map(|import| format!("{name}: {import}")));
    }
    assert!(found.is_empty(), "these imports are part of a cycle:\n{}", found.join("\n"));
}

#[test]
fn no_controller_imports_another() {
    let uses = uses_in("controllers");
    assert!(
        CONTROLLERS.iter().all(|name| uses.contains_key(&vec![name.to_string()])),
        "a controller has moved"
    );
    let is_controller = |module: &Segments| module.len() == 1 && CONTROLLERS.contains(&module[0].as_str());
    let imports = sibling_imports(&uses).into_iter();
    let found = imports.filter(|((from, to), _)| is_controller(from) && is_controller(to));
    assert_eq!(found.map(|(_, example)| example).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn a_cycle_is_found_through_a_re_export_and_not_through_tests() {
    let cycles_with = |b: &str| {
        let source = format!("pub use a::A; mod a {{ mod deep {{ use crate::b::B; }} }} mod b {{ {b} }}");
        let mut found = Crate::default();
        found.add(Path::new(""), Vec::new(), &syn::parse_file(&source).unwrap().items);
        cycles(&found.uses())
    };
    assert_eq!(cycles_with("fn f(_: super::A) {}"), ["a::deep uses b", "b uses a"]);
    assert_eq!(cycles_with("use std::fmt; #[cfg(test)] mod tests { use crate::A; }"), [""; 0]);
}
