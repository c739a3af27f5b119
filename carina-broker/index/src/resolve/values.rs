//! What an expression's type is, as far as the source shows it.

use std::rc::Rc;

use super::{Found, Resolver, Symbol, Value, Values, foreign};
use crate::facts::{DefId, Expr, ExprId, Kind, Role, UNKNOWN};
use crate::syntax::Family;
use crate::view::FileId;

const LIST: &str = "[]";
/// Methods of the standard containers that give what the container holds.
const OPENING: [&str; 9] = [
    "unwrap",
    "expect",
    "unwrap_or",
    "unwrap_or_else",
    "unwrap_or_default",
    "borrow",
    "borrow_mut",
    "into_inner",
    "orElseThrow",
];
/// Those that give the same contents again.
const KEEPING: [&str; 22] = [
    "clone",
    "cloned",
    "copied",
    "as_ref",
    "as_mut",
    "as_deref",
    "iter",
    "iter_mut",
    "into_iter",
    "values",
    "values_mut",
    "rev",
    "take",
    "ok",
    "ok_or",
    "ok_or_else",
    "map_err",
    "context",
    "filter",
    "slice",
    "to_owned",
    "lock",
];
/// Containers whose elements are of their last argument.
const MAPS: [&str; 9] =
    ["HashMap", "BTreeMap", "FxHashMap", "dict", "Dict", "Mapping", "Map", "Record", "Dictionary"];

impl Resolver<'_> {
    pub(super) fn evaluate(&self, file: FileId, expr: ExprId) -> Value {
        self.evaluate_surely(file, expr).0
    }

    pub(super) fn evaluate_surely(&self, file: FileId, expr: ExprId) -> (Value, bool) {
        match self.find(file, expr) {
            Found::Symbols(symbols, sure) => (self.value_of(symbols[0]), sure),
            Found::Other(value) => (value, true),
        }
    }

    pub(super) fn value_of(&self, symbol: Symbol) -> Value {
        let (def, itself) = (self.def(symbol), Value::Symbol(symbol, Values::default()));
        match def.kind {
            Kind::Module if def.declaration => {
                self.declared_module(symbol).map_or(Value::Unknown, Value::File)
            }
            Kind::Variant if !def.has_members => {
                def.parent.map_or(itself, |def| self.value_of(Symbol { def, ..symbol }))
            }
            Kind::Variable | Kind::Constant | Kind::Field | Kind::Impl => {
                match self.deeper(|| self.evaluate(symbol.file, def.value)).unwrap_or_default() {
                    // A script's variable can be given methods, whatever it holds.
                    Value::Unknown if def.has_members || self.is_script_object(symbol) => itself,
                    value => value,
                }
            }
            _ => itself,
        }
    }

    fn is_script_object(&self, symbol: Symbol) -> bool {
        self.family(symbol.file) == Family::Script && self.def(symbol).kind == Kind::Variable
    }

    /// The value of anything but a name.
    pub(super) fn compute(&self, file: FileId, expr: &Expr) -> Value {
        let value = |expr| self.evaluate(file, expr);
        match *expr {
            Expr::Literal => foreign(""),
            Expr::Module(name) => self.module(file, self.outline(file).name(name)),
            Expr::This(within) => self.this(file, within),
            Expr::Super(within) => match self.this(file, within) {
                Value::Symbol(class, _) => Value::Super(class),
                _ => Value::Unknown,
            },
            Expr::Call(callee) => self.call(file, callee),
            Expr::Returns(result) => Value::Returns(Rc::new(value(result))),
            Expr::List(element) => Value::Foreign(LIST.into(), [value(element)].into()),
            Expr::Tuple(ref parts) => Value::Tuple(parts.iter().map(|&part| value(part)).collect()),
            Expr::Generic(base, args) => {
                let args =
                    if let Value::Tuple(args) = value(args) { args } else { Values::default() };
                match value(base) {
                    Value::Foreign(name, _) if &*name == "Union" => args
                        .iter()
                        .find(|it| matches!(it, Value::Symbol(..)))
                        .cloned()
                        .unwrap_or_default(),
                    Value::Foreign(name, _) if self.family(file).sees_through(&name) => {
                        first(&args)
                    }
                    Value::Foreign(name, _) if matches!(&*name, "tuple" | "Tuple") => {
                        Value::Tuple(args)
                    }
                    Value::Foreign(name, held) if held.is_empty() && !name.is_empty() => {
                        Value::Foreign(name, args)
                    }
                    Value::Symbol(symbol, _) => Value::Symbol(symbol, args),
                    _ => Value::Unknown,
                }
            }
            Expr::Element(of) => match self.unalias(value(of)) {
                Value::Foreign(name, args) if MAPS.contains(&&*name) => {
                    args.last().cloned().unwrap_or_default()
                }
                Value::Foreign(_, args) if !args.is_empty() => first(&args),
                // Arrays and pointers are not told from what they hold.
                held if self.family(file) == Family::C => held,
                _ => Value::Unknown,
            },
            Expr::Unwrap(of) => match (self.unalias(value(of)), self.family(file)) {
                (Value::Foreign(_, args), _) if !args.is_empty() => first(&args),
                (_, Family::Rust) => Value::Unknown,
                (awaited, _) => awaited,
            },
            Expr::Nth(of, index) => match value(of) {
                Value::Tuple(parts) => parts.get(index as usize).cloned().unwrap_or_default(),
                single if index == 0 && self.family(file) == Family::Go => single,
                _ => Value::Unknown,
            },
            _ => Value::Unknown,
        }
    }

    /// What a type's other name stands for. Its arguments are taken to be passed on in order.
    fn unalias(&self, value: Value) -> Value {
        let Value::Symbol(symbol, args) = &value else { return value };
        let def = self.def(*symbol);
        match (def.kind == Kind::Type).then(|| self.evaluate(symbol.file, def.value)) {
            Some(Value::Foreign(name, own)) => {
                Value::Foreign(name, if args.is_empty() { own } else { args.clone() })
            }
            _ => value,
        }
    }

    /// The type that the code in `within` belongs to.
    pub(super) fn this(&self, file: FileId, within: DefId) -> Value {
        let outline = self.outline(file);
        let mut inner = None;
        for id in outline.ancestry(Some(within)) {
            let (def, symbol) = (outline.def(id), Symbol { file, def: id });
            let is_object =
                inner == Some(Kind::Method) && matches!(def.kind, Kind::Variable | Kind::Module);
            if def.owner != UNKNOWN {
                return self.evaluate(file, def.owner);
            } else if def.kind == Kind::Impl {
                return self.value_of(symbol);
            } else if (def.kind.is_type() && def.kind != Kind::Type)
                || is_object
                || (def.kind == Kind::Module && self.family(file) == Family::Ruby)
            {
                return Value::Symbol(symbol, Values::default());
            } else if inner == Some(Kind::Method) {
                break;
            }
            inner = Some(def.kind);
        }
        Value::Unknown
    }

    fn call(&self, file: FileId, callee: ExprId) -> Value {
        let outline = self.outline(file);
        if let Expr::Member(of, name, _) = *outline.expr(callee)
            && !matches!(self.find(file, callee), Found::Symbols(..))
            && let Some(result) =
                self.standard_method(file, self.evaluate(file, of), outline.name(name))
        {
            return result;
        }
        match self.evaluate_surely(file, callee) {
            (_, false) => Value::Unknown,
            (callee, true) => self.result_of(file, callee),
        }
    }

    fn result_of(&self, file: FileId, callee: Value) -> Value {
        match callee {
            Value::Returns(result) => (*result).clone(),
            Value::File(_) => match self.member(file, &callee, "default", Role::Call) {
                Found::Symbols(symbols, _) => self
                    .deeper(|| self.result_of(file, self.value_of(symbols[0])))
                    .unwrap_or_default(),
                Found::Other(_) => Value::Unknown,
            },
            Value::Symbol(symbol, _) => {
                let def = self.def(symbol);
                match (def.kind, self.evaluate(symbol.file, def.value)) {
                    (Kind::Function | Kind::Method, result) => result,
                    (Kind::Type, Value::Returns(result)) => (*result).clone(),
                    (Kind::Macro | Kind::Variable | Kind::Interface, _) => Value::Unknown,
                    _ => callee,
                }
            }
            _ => Value::Unknown,
        }
    }

    /// The result of a well-known method that the workspace does not define.
    fn standard_method(&self, file: FileId, receiver: Value, name: &str) -> Option<Value> {
        match self.unalias(receiver) {
            Value::Foreign(_, args) if !args.is_empty() && OPENING.contains(&name) => {
                Some(first(&args))
            }
            Value::Foreign(container, args) if !args.is_empty() && KEEPING.contains(&name) => {
                Some(Value::Foreign(container, args))
            }
            derived @ Value::Symbol(..)
                if self.family(file) == Family::Rust
                    && matches!(name, "clone" | "default" | "from") =>
            {
                Some(derived)
            }
            _ => None,
        }
    }
}

fn first(values: &[Value]) -> Value {
    values.first().cloned().unwrap_or_default()
}
