//! The names under which a project's own folders are imported.

use serde_json::Value;

use crate::paths::{file_name, folder, join};

/// Pairs of what an import starts with and the place that this stands for.
pub fn aliases(path: &str, text: &str) -> Vec<(String, String)> {
    let here = folder(path);
    let alias = |name: &str, place: &str| (name.to_owned(), join(here, place));
    let found = match file_name(path) {
        "go.mod" => {
            let module = text.lines().find_map(|line| line.strip_prefix("module "));
            module
                .and_then(|it| it.split_whitespace().next())
                .map(|it| vec![alias(it.trim_matches('"'), "")])
        }
        "Cargo.toml" => toml::from_str::<Value>(text).ok().and_then(|cargo| {
            let name = cargo["lib"]["name"].as_str().or(cargo["package"]["name"].as_str())?;
            let root = cargo["lib"]["path"].as_str().unwrap_or("src/lib.rs");
            Some(vec![alias(&name.replace('-', "_"), root)])
        }),
        "package.json" => serde_json::from_str::<Value>(text).ok().and_then(|package| {
            let name = package["name"].as_str()?;
            Some(vec![alias(name, "src"), alias(name, "")])
        }),
        "tsconfig.json" | "jsconfig.json" => json5::from_str::<Value>(text).ok().map(|config| {
            let options = &config["compilerOptions"];
            let base = options["baseUrl"].as_str();
            let paths = options["paths"].as_object().into_iter().flatten();
            let mapped = paths.filter_map(|(name, places)| {
                let place =
                    join(base.unwrap_or_default(), places[0].as_str()?.trim_end_matches('*'));
                Some(alias(name.trim_end_matches(['*', '/']), &place))
            });
            mapped.chain(base.map(|base| alias("", base))).collect()
        }),
        _ => None,
    };
    found.unwrap_or_default()
}
