//! Each family's import rules: from what an import statement says to a file or a package.

use super::{Resolver, Symbol, Value, foreign};
use crate::facts::{DefId, Kind};
use crate::paths::{ancestors, file_name, folder, is_within, join, nearness, stem};
use crate::syntax::Family;
use crate::view::FileId;

const SCRIPT_ENDINGS: [&str; 9] =
    [".ts", ".tsx", ".js", ".jsx", ".mts", ".mjs", ".cts", ".cjs", ".d.ts"];

impl Resolver<'_> {
    pub(super) fn module(&self, from: FileId, name: &str) -> Value {
        let path = self.view.path(from);
        let outside = || foreign(name.rsplit(['.', '/']).next().unwrap_or(name));
        match self.family(from) {
            Family::Rust => {
                let mut roots = self.aliased(from, name, &["Cargo.toml"]).into_iter();
                roots.find_map(|root| self.source(&root)).map_or_else(outside, Value::File)
            }
            Family::Go => {
                let places = self.aliased(from, name, &["go.mod"]);
                places.first().map_or_else(outside, |place| Value::Folder(place.as_str().into()))
            }
            Family::Python => self.python_import(path, name).unwrap_or_else(outside),
            Family::Script if name.starts_with('.') => {
                self.script(&join(folder(path), name)).map_or(Value::Unknown, Value::File)
            }
            Family::Script => {
                let places =
                    self.aliased(from, name, &["package.json", "tsconfig.json", "jsconfig.json"]);
                match places.iter().find_map(|place| self.script(place)) {
                    Some(file) => Value::File(file),
                    // A bundler's alias, which only its configuration explains.
                    None if name.starts_with(['~', '#']) || name.starts_with("@/") => {
                        Value::Unknown
                    }
                    None => outside(),
                }
            }
            Family::Java | Family::CSharp | Family::Php => {
                Value::Package(name.trim_matches('\\').replace('\\', ".").into())
            }
            // These have one namespace for all files.
            Family::C | Family::Ruby | Family::Shell => Value::Unknown,
        }
    }

    fn source(&self, path: &str) -> Option<FileId> {
        self.view.at_path(path).filter(|&file| self.view.file(file).family.is_some())
    }

    /// The places that manifests give to `name`: by the longest alias, then the nearest manifest.
    fn aliased(&self, from: FileId, name: &str, manifests: &[&str]) -> Vec<String> {
        let (path, mut places) = (self.view.path(from), Vec::new());
        for &manifest in
            self.view.sight.snapshot.manifests.iter().filter(|&&file| self.view.sees(file))
        {
            let Some(card) = &self.view.file(manifest).card else { continue };
            let applies = || {
                manifests.contains(&file_name(&card.path))
                    && (!card.path.ends_with("config.json") || is_within(path, folder(&card.path)))
            };
            for (alias, place) in
                card.aliases.iter().filter(|(alias, _)| is_within(name, alias) && applies())
            {
                places.push((
                    (alias.len(), nearness(path, &card.path)),
                    join(place, &name[alias.len()..]),
                ));
            }
        }
        places.sort_by_key(|place| std::cmp::Reverse(place.0));
        places.into_iter().map(|(_, place)| place).collect()
    }

    fn script(&self, place: &str) -> Option<FileId> {
        // TypeScript is imported by the name that it will have once it is compiled.
        let bare =
            [".js", ".jsx", ".mjs", ".cjs"].iter().find_map(|ending| place.strip_suffix(ending));
        let bases = [bare.unwrap_or(place).to_owned(), join(place, "index")];
        let mut paths =
            bases.iter().flat_map(|base| SCRIPT_ENDINGS.map(|ending| format!("{base}{ending}")));
        self.source(place).or_else(|| paths.find_map(|path| self.source(&path)))
    }

    fn python_import(&self, from: &str, name: &str) -> Option<Value> {
        let dotted = name.trim_start_matches('.');
        let relative = dotted.replace('.', "/");
        if let Some(levels) = (name.len() - dotted.len()).checked_sub(1) {
            return Some(
                ancestors(from)
                    .nth(levels)
                    .map_or(Value::Unknown, |base| self.python_module(&join(base, &relative))),
            );
        }
        let is_package = |place: &str| self.view.at_path(&join(place, "__init__.py")).is_some();
        let roots = ancestors(from).filter(|place| !is_package(place));
        let roots =
            roots.flat_map(|place| [place.to_owned(), join(place, "src"), join(place, "lib")]);
        let mut places: Vec<_> = roots.map(|root| join(&root, &relative)).collect();
        // The workspace may itself be the package.
        let own_name = self.view.index.root.path().file_name().and_then(|name| name.to_str());
        if let Some(own_name) = own_name.filter(|own| is_package("") && is_within(&relative, own)) {
            places.push(join("", &relative[own_name.len()..]));
        }
        let mut modules: Vec<_> = places.iter().map(|place| self.python_module(place)).collect();
        modules.retain(|module| !matches!(module, Value::Unknown));
        modules.into_iter().min_by_key(|module| matches!(module, Value::Folder(_)))
    }

    pub(super) fn python_module(&self, place: &str) -> Value {
        let paths = [join(place, "__init__.py"), format!("{place}.py"), format!("{place}.pyi")];
        let has_modules = || {
            self.view.within(place).any(|file| self.view.file(file).family == Some(Family::Python))
        };
        match paths.iter().find_map(|path| self.source(path)) {
            Some(file) => Value::File(file),
            None if has_modules() => Value::Folder(place.into()),
            None => Value::Unknown,
        }
    }

    /// The file of a Rust `mod name;`.
    pub(super) fn declared_module(&self, module: Symbol) -> Option<FileId> {
        let (outline, path) = (self.outline(module.file), self.view.path(module.file));
        let mut names: Vec<_> =
            outline.ancestry(Some(module.def)).map(|def| outline.def_name(def)).collect();
        names.reverse();
        let below = [join(folder(path), stem(path)), folder(path).to_owned()];
        let places = below.map(|base| join(&base, &names.join("/")));
        let mut paths =
            places.iter().flat_map(|place| [format!("{place}.rs"), format!("{place}/mod.rs")]);
        paths.find_map(|path| self.source(&path).filter(|&file| file != module.file))
    }

    pub(super) fn parent_module(&self, file: FileId, module: Option<DefId>) -> Value {
        let Some(module) = module else {
            return self.parent_file(file).map_or(Value::Unknown, Value::File);
        };
        let outline = self.outline(file);
        let outer = outline
            .ancestry(Some(module))
            .skip(1)
            .find(|&def| outline.def(def).kind == Kind::Module);
        outer.map_or(Value::File(file), |def| self.value_of(Symbol { file, def }))
    }

    /// The file that declares this one as its module.
    fn parent_file(&self, file: FileId) -> Option<FileId> {
        let path = self.view.path(file);
        let (name, place) = match stem(path) {
            "mod" => (file_name(folder(path)), folder(folder(path))),
            name => (name, folder(path)),
        };
        let paths = [
            format!("{place}.rs"),
            join(place, "mod.rs"),
            join(place, "lib.rs"),
            join(place, "main.rs"),
        ];
        let declares = |&parent: &FileId| {
            parent != file
                && !self.named_in(parent, name, |_, def| def.kind == Kind::Module).is_empty()
        };
        paths.iter().filter_map(|path| self.source(path)).find(declares)
    }

    pub(super) fn crate_root(&self, file: FileId) -> FileId {
        let lineage = std::iter::successors(Some(file), |&file| self.parent_file(file));
        lineage.take(64).last().unwrap_or(file)
    }
}
