//! A file's language, from its name alone.

/// A lower-case name, or `unknown`.
pub fn language(path: &[u8]) -> &'static str {
    let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or(path);
    let name = String::from_utf8_lossy(name).to_ascii_lowercase();
    let (stem, extension) = name.rsplit_once('.').unwrap_or((&name, ""));
    by_name(&name)
        .or_else(|| by_extension(extension))
        .or_else(|| by_name(stem))
        .unwrap_or("unknown")
}

fn by_name(name: &str) -> Option<&'static str> {
    Some(match name {
        "makefile" | "gnumakefile" | "kbuild" => "makefile",
        "dockerfile" | "containerfile" => "dockerfile",
        "cmakelists.txt" => "cmake",
        "kconfig" => "kconfig",
        "gemfile" | "rakefile" => "ruby",
        "cargo.lock" => "toml",
        ".bashrc" | ".zshrc" | ".profile" => "shell",
        _ => return None,
    })
}

fn by_extension(extension: &str) -> Option<&'static str> {
    Some(match extension {
        "s" | "asm" => "assembly",
        "c" | "h" => "c",
        "clj" | "cljs" | "cljc" => "clojure",
        "cmake" => "cmake",
        "cc" | "cpp" | "cxx" | "hh" | "hpp" | "hxx" => "cpp",
        "cs" => "csharp",
        "css" | "scss" | "less" => "css",
        "csv" | "tsv" => "csv",
        "dart" => "dart",
        "dts" | "dtsi" => "devicetree",
        "ex" | "exs" => "elixir",
        "erl" | "hrl" => "erlang",
        "go" => "go",
        "graphql" | "gql" => "graphql",
        "groovy" | "gradle" => "groovy",
        "hs" => "haskell",
        "html" | "htm" => "html",
        "ini" | "cfg" => "ini",
        "java" => "java",
        "js" | "jsx" | "mjs" | "cjs" => "javascript",
        "json" | "jsonc" | "jsonl" => "json",
        "jl" => "julia",
        "kt" | "kts" => "kotlin",
        "lua" => "lua",
        "mk" => "makefile",
        "md" | "markdown" | "mdx" => "markdown",
        "nix" => "nix",
        "m" | "mm" => "objective-c",
        "ml" | "mli" => "ocaml",
        "pl" | "pm" => "perl",
        "php" => "php",
        "ps1" => "powershell",
        "proto" => "protobuf",
        "py" | "pyi" => "python",
        "r" => "r",
        "rst" => "restructuredtext",
        "rb" => "ruby",
        "rs" => "rust",
        "scala" => "scala",
        "sh" | "bash" | "zsh" => "shell",
        "sql" => "sql",
        "svelte" => "svelte",
        "swift" => "swift",
        "tf" => "terraform",
        "tex" => "tex",
        "txt" => "text",
        "toml" => "toml",
        "ts" | "tsx" | "mts" | "cts" => "typescript",
        "vue" => "vue",
        "xml" | "svg" => "xml",
        "yaml" | "yml" => "yaml",
        "zig" => "zig",
        _ => return None,
    })
}
