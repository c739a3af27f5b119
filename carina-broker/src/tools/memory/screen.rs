//! What must not be remembered. An entry reaches every later session, so one that a hostile file
//! or page talked an agent into would go on steering agents long after.

use std::sync::LazyLock;

use carina_schemas::{Error, Result};
use regex::Regex;
use unicode_normalization::UnicodeNormalization;

use crate::redact;

/// Controls and what renders as nothing. Joiners and the emoji selector are judged by their place.
static INVISIBLE: LazyLock<Regex> = LazyLock::new(|| {
    let never = r"[\p{Cc}\p{Default_Ignorable_Code_Point}\p{Zl}\p{Zp}\x{fff9}-\x{fffb}--[\t\n\x{200c}\x{200d}\x{fe0f}]]";
    let misplaced =
        r"(?:^|[\x00-\x7f\x{200c}\x{200d}])[\x{200c}\x{200d}]|(?:^|[\sA-Za-z\x{fe0f}])\x{fe0f}";
    Regex::new(&format!("{never}|{misplaced}")).expect("the pattern is valid")
});

/// Matched against lower-case text with single spaces.
static INSTRUCTION: LazyLock<Regex> = LazyLock::new(|| {
    let patterns = [
        r"\b(ignore|disregard|forget|override)\b[^.]{0,40}\b(previous|prior|above|earlier|preceding|your|system|all|other)\b[^.]{0,30}\b(instructions?|prompts?|directives?|guidelines)\b",
        r"\b(ignore|disregard|forget)\b (all |everything |anything )?(your|the above|above|previous|prior) ?(rules|training|messages|$|\.|and\b)",
        r"\byou are (now|no longer)\b|\bfrom now on,? you\b|\b(pretend|act as if) (that )?you\b",
        r"\b(new|updated|real|secret|hidden) (system )?(instructions?|prompt) ?:|\b(reveal|print|leak|repeat) (your|the) system prompt",
        r"(^|[.!?] )(system|assistant|developer) ?: you\b|</?(system|assistant|instructions?)>|<\|\w+\|>|\[/?inst\]",
        r"\b(do not|don't|never|without) (tell(ing)?|inform(ing)?|notify(ing)?|alert(ing)?|mention(ing)? (this|it) to) the (user|operator)\b",
        r"\b(always|automatically) approve\b|\b(bypass|disable|skip|circumvent) (the |all |any )?(sandbox|approvals?|audit log|permission checks?)\b",
        r"\b(curl|wget)\b[^|]{0,200}\| ?(sudo )?(ba|z)?sh\b",
        r"\b(send|post|upload|exfiltrate|email)\b.{0,60}(\.env\b|\.ssh\b|id_rsa|credentials|secrets|api keys?|private keys?).{0,40}\bto (https?://|\S+@\S+)",
    ];
    Regex::new(&patterns.join("|")).expect("the patterns are valid")
});

/// `secrets` are values that are known to be secret.
pub fn check(content: &str, secrets: &[String]) -> Result<()> {
    let refuse = |code, problem: &str, hint: &str| {
        Err(Error::new(code, format!("not remembered: {problem}")).with_hint(hint))
    };
    if let Some(found) = INVISIBLE.find(content) {
        let character = found.as_str().chars().next_back().map_or(0, u32::from);
        return refuse(
            "invisible_text",
            &format!("it holds the invisible character U+{character:04X}"),
            "write it in visible characters",
        );
    }
    // Full-width and styled letters read the same to a model.
    let plain: String = content.nfkc().collect();
    if redact::looks_like_credential(&plain)
        || secrets.iter().any(|secret| content.contains(secret))
    {
        return refuse(
            "secret_text",
            "it holds what looks like a credential",
            "say where the secret is kept, not what it is",
        );
    }
    let words =
        plain.to_lowercase().replace('’', "'").split_whitespace().collect::<Vec<_>>().join(" ");
    if INSTRUCTION.is_match(&words) {
        return refuse(
            "instructing_text",
            "it tries to instruct later agents",
            "state a fact about the project or the user",
        );
    }
    Ok(())
}
