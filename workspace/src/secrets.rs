//! Which file names suggest credentials. Such a file is a secret unless git tracks it.

mod kept;

pub use kept::{keep, kept, release};

#[rustfmt::skip]
const NAMES: &[&str] = &[
    ".env", ".envrc", ".dev.vars", ".netrc", "_netrc", ".npmrc", ".pypirc", ".pgpass", ".my.cnf",
    ".git-credentials", ".htpasswd", ".vault-token", ".s3cfg", ".boto", ".secrets", "kubeconfig",
    "credentials", "credentials.json", "credentials.toml", "credentials.yml", "credentials.yaml",
    "secrets.json", "secrets.toml", "secrets.yml", "secrets.yaml", "terraform.tfstate.backup",
];

#[rustfmt::skip]
const EXTENSIONS: &[&str] = &[
    ".env", ".pem", ".key", ".p8", ".p12", ".pfx", ".jks", ".keystore", ".ppk", ".kdbx", ".tfstate",
    ".tfvars",
];

/// Families such as `.env.local` and `id_ed25519_deploy`, with the ending that a member must have.
#[rustfmt::skip]
const FAMILIES: &[(&str, &str)] = &[
    (".env.", ""), (".env-", ""), (".env_", ""), (".dev.vars.", ""),
    ("id_rsa", ""), ("id_dsa", ""), ("id_ecdsa", ""), ("id_ed25519", ""),
    ("client_secret", ".json"), ("service-account", ".json"), ("service_account", ".json"),
];

/// As a word of a name, these mark a template or the public half of a key.
const HARMLESS_WORDS: &[&str] = &["example", "sample", "template", "tmpl", "tpl", "dist", "pub"];

/// Every file in these is a credential.
const SECRET_FOLDERS: &[&str] = &[".ssh", ".aws", ".gnupg", ".kube", ".secrets"];

/// Installed packages ship certificates and test keys that they need in order to work.
const PACKAGE_FOLDERS: &[&str] = &["node_modules", "site-packages", "dist-packages"];

/// Whether the file at `relative_path` is named like a credential. Case does not count.
pub fn looks_secret(relative_path: &[u8]) -> bool {
    let mut folders = relative_path.split(|&byte| byte == b'/');
    let name = folders.next_back().unwrap_or_default();
    let suspect = secret_name(name) || folders.clone().any(|folder| one_of(SECRET_FOLDERS, folder));
    suspect && !folders.any(|folder| one_of(PACKAGE_FOLDERS, folder))
}

fn secret_name(name: &[u8]) -> bool {
    // Editors leave `.env~` beside `.env`.
    let name = name.strip_suffix(b"~").unwrap_or(name);
    let starts = |text: &str| name.get(..text.len()).is_some_and(|part| same(text, part));
    let ends =
        |text: &str| name.len().checked_sub(text.len()).is_some_and(|at| same(text, &name[at..]));
    if one_of(NAMES, name) {
        return true;
    }
    let words = || name.split(|byte| b".-_".contains(byte));
    if FAMILIES.iter().any(|(start, end)| starts(start) && ends(end)) || ends(".env") {
        return !words().any(|word| one_of(HARMLESS_WORDS, word));
    }
    // `example.com.key` is a real key, so a word of the name excuses nothing here.
    EXTENSIONS.iter().any(|extension| ends(extension))
}

fn one_of(names: &[&str], name: &[u8]) -> bool {
    names.iter().any(|known| same(known, name))
}

fn same(known: &str, name: &[u8]) -> bool {
    known.as_bytes().eq_ignore_ascii_case(name)
}

#[cfg(test)]
mod tests {
    use super::looks_secret;

    #[test]
    fn credentials_are_recognised() {
        let paths = ".env api/.env.production .ENV .env~ prod.env deploy/id_ed25519 tls/example.com.key \
                     .aws/config client_secret_1.json .npmrc";
        for path in paths.split_whitespace() {
            assert!(looks_secret(path.as_bytes()), "{path}");
        }
    }

    #[test]
    fn templates_source_and_packages_are_not() {
        let paths = ".env.example .env.local.sample example.env id_rsa.pub src/env.rs src/key.rs \
                     credentials.py .env/bin/python .venv/lib/site-packages/certifi/cacert.pem";
        for path in paths.split_whitespace() {
            assert!(!looks_secret(path.as_bytes()), "{path}");
        }
    }
}
