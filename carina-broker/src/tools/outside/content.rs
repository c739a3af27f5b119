//! A server's result, cut to size, and as a model gets it.

use carina_schemas::run::ProtectedChange;
use carina_schemas::text::from_base64;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

use crate::protocol::Image;
use crate::stamps::digest;
use crate::tools::Rendered;
use crate::tools::command::{self, Effects};

/// Of base64, for all images, sounds and files of one result together.
const MAX_BINARY_BYTES: usize = 7 << 20;
const MAX_BLOCKS: usize = 1000;
/// What a block may spend on its type and the like, without that being counted.
const LABEL_BYTES: usize = 60;
/// What model providers take.
const IMAGE_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Output {
    /// The server's blocks of text, images, sound and resources.
    content: Vec<Value>,
    /// Left out if it is larger than `limit`.
    #[serde(skip_serializing_if = "Option::is_none")]
    structured_content: Option<Value>,
    pub is_error: bool,
    truncated: bool,
    /// What the sandbox refused the server during this call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub denial: Option<String>,
    /// The first few protected paths that changed during this call.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub protected: Vec<ProtectedChange>,
    /// Given if the server can write the workspace.
    #[serde(flatten)]
    pub effects: Option<Effects>,
    #[serde(skip)]
    pub digest: Value,
    #[serde(skip)]
    is_repeated: bool,
    #[serde(skip)]
    cut_bytes: usize,
    #[serde(skip)]
    budget: usize,
}

impl Output {
    /// The blocks together, and the structured result, each get `budget` bytes.
    pub fn bounded(mut result: Value, budget: usize) -> Self {
        let digest = digest(result.to_string());
        let mut blocks = match result["content"].take() {
            Value::Array(blocks) => blocks,
            _ => Vec::new(),
        };
        let mut structured =
            Some(result["structuredContent"].take()).filter(|value| !value.is_null());
        let is_repeated = structured.as_ref().is_some_and(|value| is_repeated(value, &blocks));
        let too_large = structured.take_if(|value| value.to_string().len() > budget);
        if let Some(value) = too_large.as_ref().filter(|_| !is_repeated) {
            blocks.push(json!({"type": "text", "text": value.to_string()}));
        }
        let mut room =
            Room { text: budget, binary: MAX_BINARY_BYTES, blocks: MAX_BLOCKS, cut_bytes: 0 };
        blocks.retain_mut(|block| block.is_object() && room.admit(block));
        Self {
            content: blocks,
            structured_content: structured,
            is_error: result["isError"] == true,
            truncated: room.cut_bytes > 0 || too_large.is_some(),
            denial: None,
            protected: Vec::new(),
            effects: None,
            digest,
            is_repeated,
            cut_bytes: room.cut_bytes,
            budget,
        }
    }

    pub fn render(self) -> Rendered {
        let (mut lines, mut images) = (Vec::new(), Vec::new());
        for block in &self.content {
            let field = |at: &str| block.pointer(at).and_then(Value::as_str).unwrap_or_default();
            let (kind, data) = (field("/mimeType"), field("/data"));
            match field("/type") {
                "text" => lines.push(field("/text").to_owned()),
                "image" if IMAGE_TYPES.contains(&kind) && from_base64(data).is_ok() => {
                    images.push(Image { mime_type: kind.into(), data: data.into() });
                }
                "resource" => lines.push(format!(
                    "[resource {}]\n{}",
                    field("/resource/uri"),
                    field("/resource/text")
                )),
                "resource_link" => {
                    lines.push(format!("[link {}: {}]", field("/name"), field("/uri")))
                }
                other => lines.push(format!("[{other} {kind}: not shown]")),
            }
        }
        if let Some(value) = self.structured_content.filter(|_| !self.is_repeated) {
            let (text, shown) = (value.to_string(), lines.iter().map(String::len).sum::<usize>());
            let fits = shown + text.len() <= self.budget || shown == 0;
            lines.push(if fits { text } else { "[a structured result too: raise limit]".into() });
        }
        if self.cut_bytes > 0 {
            lines.push(format!(
                "[about {} more bytes: ask for less, or raise limit]",
                self.cut_bytes
            ));
        }
        lines.extend(self.denial.filter(|_| !self.is_error).map(|denial| format!("[{denial}]")));
        lines.extend(
            self.protected
                .iter()
                .map(|change| format!("[{}]", command::describe_protected(change))),
        );
        lines.extend(self.effects.map(|effects| effects.render()).filter(|text| !text.is_empty()));
        Rendered { text: lines.join("\n"), images }
    }
}

/// What is left of a result's bounds.
struct Room {
    text: usize,
    binary: usize,
    blocks: usize,
    cut_bytes: usize,
}

impl Room {
    /// Whether `block` stays. Its text is cut to fit.
    fn admit(&mut self, block: &mut Value) -> bool {
        let length = |at| block.pointer(at).and_then(Value::as_str).map_or(0, str::len);
        let binary = length("/data") + length("/resource/blob");
        let place = if length("/text") > 0 { "/text" } else { "/resource/text" };
        let text = block.pointer_mut(place).filter(|text| text.is_string()).map(Value::take);
        let text = text.as_ref().and_then(Value::as_str).unwrap_or_default();
        // Whatever else a block has counts as text.
        let rest = (block.to_string().len() - binary).saturating_sub(LABEL_BYTES);
        let has_no_room = self.blocks == 0 || (self.text == 0 && !text.is_empty());
        if has_no_room || binary > self.binary || rest > self.text {
            self.cut_bytes += (binary + text.len() + rest).max(1);
            return false;
        }
        let kept = &text[..text.floor_char_boundary(self.text - rest)];
        if let Some(slot) = block.pointer_mut(place).filter(|slot| slot.is_null()) {
            *slot = kept.into();
        }
        self.cut_bytes += text.len() - kept.len();
        self.text = self.text.saturating_sub(rest + text.len());
        (self.binary, self.blocks) = (self.binary - binary, self.blocks - 1);
        true
    }
}

/// Whether the blocks say the same. SDKs wrap a plain value, and give a list a block for each item.
fn is_repeated(structured: &Value, blocks: &[Value]) -> bool {
    let says = |block: &Value, value: &Value| {
        let as_text = |text| {
            value == text || serde_json::from_str(text).is_ok_and(|said: Value| said == *value)
        };
        block == value || block["text"].as_str().is_some_and(as_text)
    };
    let is_said = |value: &Value| {
        let is_listed = |items: &Vec<Value>| {
            items.len() == blocks.len()
                && blocks.iter().zip(items).all(|(block, item)| says(block, item))
        };
        blocks.iter().any(|block| says(block, value))
            || !blocks.is_empty() && value.as_array().is_some_and(is_listed)
    };
    let wrapper = structured.as_object().filter(|members| members.len() == 1);
    let wrapped = wrapper.and_then(|members| members.get("result").or(members.get("content")));
    is_said(structured) || wrapped.is_some_and(is_said)
}
