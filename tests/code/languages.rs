//! Each language's scopes, imports and types. In these trees, `»1` comes before a use and `«1`
//! before its definition, and each use has a decoy with the same name elsewhere.

use std::collections::HashMap;

use serde_json::json;

use crate::{definitions, indexed, rows};

#[track_caller]
fn check(marked: &str) {
    let (mut tree, mut uses, mut defs) = (String::new(), Vec::new(), HashMap::new());
    let (mut path, mut number) = ("", 0);
    for line in marked.lines() {
        number += 1;
        if let Some(name) = line.strip_prefix("//- ") {
            (path, number) = (name, 0);
        }
        let (start, mut chars) = (tree.len(), line.chars());
        while let Some(c) = chars.next() {
            let column = tree.len() - start + 1;
            match c {
                '»' => uses
                    .push((chars.next(), json!({"path": path, "line": number, "column": column}))),
                '«' => drop(defs.insert(chars.next(), format!("{path}:{number}"))),
                _ => tree.push(c),
            }
        }
        tree.push('\n');
    }
    let broker = indexed(&tree);
    let mut wrong = Vec::new();
    for (label, at) in uses {
        let found = definitions(&broker, at.clone());
        if found.first() != Some(&format!("{}:resolved", defs[&label])) {
            wrong.push(format!("{label:?} at {at}: {found:?}"));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn rust() {
    check(
        "//- Cargo.toml
[package]
name = \"my-app\"
//- src/lib.rs
mod net;
mod other;
pub use net::{Server as Host, open};
//- src/net/mod.rs
mod conn;
pub use self::conn::*;
pub struct «1Server { pub conn: Box<Conn> }
pub fn «2open() -> Result<Server, ()> { Err(()) }
pub trait Named { fn «5name(&self) {} }
impl Named for Server {}
//- src/net/conn.rs
pub struct Conn;
impl Conn { pub fn «3send(&self) {} }
impl super::Server { pub fn «4new() -> Self { crate::»2open().unwrap() } }
//- src/other.rs
pub struct Server;
impl Server { fn new() {} fn send(&self) {} fn name(&self) {} }
pub fn open() {}
//- tests/it.rs
use my_app::{Host, open};
fn run(all: Vec<»1Host>) -> Result<(), ()> {
    let «6server = »2open()?;
    »6server.conn.»3send();
    assert!(Host::»4new().»5name());
    for one in all.iter() { one.conn.»3send(); }
    let «7open = 1;
    drop(»7open);
}",
    );
}

#[test]
fn go() {
    check(
        "//- go.mod
module example.com/app
//- store/store.go
package store
type base struct{}
func (b *base) «1Close() {}
type DB struct { base; Tables map[string]*Table }
func «2Open() (*DB, error) { return »3fresh(), nil }
//- store/table.go
package store
type Table struct{}
func (t Table) «4Scan() {}
func «3fresh() *DB { return &DB{} }
//- other/other.go
package other
type T struct{}
func (t T) Close() {}
func (t T) Scan() {}
func Open() {}
func fresh() {}
//- main.go
package main
import \"example.com/app/store\"
func main() {
    db, _ := store.»2Open()
    db.»1Close()
    for _, table := range db.Tables { table.»4Scan() }
}",
    );
}

#[test]
fn python() {
    check(
        "//- src/pkg/__init__.py
from .core import Engine as Motor
from .util import *
//- src/pkg/core.py
from . import util
class Base:
    def «1start(self): ...
class «2Engine(Base):
    def __init__(self):
        self.pump = util.Pump()
    def start(self):
        super().»1start()
        self.pump.»3prime()
//- src/pkg/util.py
class Pump:
    def «3prime(self): ...
def «4make() -> 'Pump': ...
//- other.py
class Engine:
    def prime(self): ...
def make(): ...
//- app.py
import pkg
from pkg import make
def run(«5callback, motor: pkg.Motor | None):
    pkg.»2Motor()
    »4make().»3prime()
    motor.pump.»3prime()
    »5callback()",
    );
}

#[test]
fn javascript() {
    check(
        "//- lib/app.js
var app = exports = module.exports = {};
app.«1listen = function listen() { this.»2boot(); };
app.«2boot = function () {};
//- lib/util.js
function «3merge() {}
module.exports = { merge };
//- lib/view.jsx
export default function «4View() { return <p/>; }
//- other.js
export function merge() {}
export class View { listen() {} boot() {} }
//- main.jsx
import Page from './lib/view';
const app = require('./lib/app');
const { merge } = require('./lib/util');
app.»1listen(»3merge(), <»4Page/>);",
    );
}

#[test]
fn typescript() {
    check(
        "//- tsconfig.json
{ // Comments are allowed here.
  \"compilerOptions\": { \"paths\": { \"@lib/*\": [\"./src/lib/*\"] }, } }
//- src/lib/index.ts
export * from './store.js';
export { load as fetchStore } from './store.js';
//- src/lib/store.ts
export interface Row { «1save(): void }
export class Store {
  constructor(private rows: Row[]) {}
  «2first() { return this.rows[0]; }
}
export const «3load = async (): Promise<Store> => new Store([]);
//- src/other.ts
export class Store { first() {} save() {} }
export function fetchStore() {}
//- src/page.tsx
import { fetchStore } from '@lib/index';
export async function Page() {
  const store = await »3fetchStore();
  return <b onClick={() => store.»2first().»1save()} />;
}",
    );
}

#[test]
fn java() {
    check(
        "//- a/Base.java
package com.a;
public class Base { protected Log «1log() { return null; } }
//- a/Log.java
package com.a;
public class «4Log { public void «2write() {} public static Log «3open() { return null; } }
//- b/Log.java
package com.b;
public class Log { void write() {} void log() {} static void open() {} }
//- c/App.java
package com.c;
import com.a.Base;
import com.a.*;
class App extends Base {
  void run(»4Log given) { »1log().»2write(); given.»2write(); var it = Log.»3open(); it.»2write(); }
}",
    );
}

#[test]
fn c() {
    check(
        "//- list.h
typedef struct node { struct node *«1next; } «5node_t;
#define «2EACH(n) (n)
int length(node_t *list);
//- list.c
static int step(void) { return 0; }
int «3length(node_t *list) { return 0; }
//- main.c
#include \"list.h\"
struct other { int next; };
static int «4step(void) { return 1; }
int main(void) { »5node_t *it = 0; »2EACH(it->next->»1next); return »3length(it) + »4step(); }",
    );
}

#[test]
fn in_c_a_tag_is_no_variable_and_a_far_header_is_a_guess() {
    let broker = indexed(
        "//- fs/own.h\n#define SIZE 1\n//- fs/a.c\nint net;\n//- net/b.c\nstruct net *p = SIZE;\n",
    );
    let at = |column| definitions(&broker, json!({"path": "net/b.c", "line": 1, "column": column}));
    assert_eq!((at(8), at(17)), (vec![], vec!["fs/own.h:1:name".to_owned()]));
}

#[test]
fn cpp() {
    check("//- shape.h
namespace geo {
class Shape { public: double area() const; void «2scale() {} };
class Square : public Shape {};
Square «3unit() { return {}; }
}
//- shape.cpp
namespace geo {
double Shape::«1area() const { »2scale(); return 0; }
}
//- main.cpp
struct Other { void area() {} void scale() {} void unit() {} };
int main(std::unique_ptr<geo::Shape> &held) { auto it = geo::»3unit(); it.»1area(); held->»2scale(); }");
}

#[test]
fn csharp() {
    check(
        "//- Log.cs
namespace App.Core;
public class «1Log { public void «2Write() {} }
//- Other.cs
namespace Other { class Log { void Write() {} void Run() {} } }
//- Job.cs
using App.Core;
namespace App.Jobs {
  class Job {
    Log Output { get; }
    void «3Run() {}
    void Start() { var log = new »1Log(); log.»2Write(); this.Output.»2Write(); »3Run(); }
  }
}",
    );
}

#[test]
fn ruby() {
    check(
        "//- lib/shop.rb
module Shop
  module Priced
    def «1price; end
  end
  class «2Cart
    def «3total; end
  end
end
//- lib/order.rb
module Shop
  class Order
    include Priced
    def sum
      cart = »2Cart.new
      cart.»3total + »1price
    end
  end
end
//- lib/other.rb
class Cart
  def total; end
  def price; end
end",
    );
}

#[test]
fn php() {
    check("//- Log.php
<?php
namespace App\\Core;
class «1Log { function «2write() {} static function «3open(): self {} }
//- Other.php
<?php
namespace Other;
class Log { function write() {} function open() {} }
//- Job.php
<?php
namespace App\\Jobs;
use App\\Core\\Log;
class Job {
  private Log $log;
  function run() { $it = new »1Log(); $it->»2write(); $this->log->»2write(); Log::»3open()->»2write(); }
}");
}

#[test]
fn shell() {
    check(
        "//- lib.sh
«1greet() { echo hello; }
say() { :; }
//- bin/tool
#!/usr/bin/env bash
. ./lib.sh
«2say() { »1greet; }
»2say hello",
    );
}

#[test]
fn files_as_people_save_them_give_the_same_symbols() {
    let broker = indexed("//- a.txt\n");
    let source = "# Größe\ndef größe():\n    pass\nclass Maß:\n    pass\n";
    let utf16 = [0xfeff].into_iter().chain(source.encode_utf16()).flat_map(u16::to_le_bytes);
    broker.write("with space/crlf.py", source.replace('\n', "\r\n"));
    broker.write("with space/bom.py", format!("\u{feff}{source}"));
    broker.write("with space/utf16.py", Vec::from_iter(utf16));
    let found = broker.output("code.symbols", json!({"path": "with space"}));
    assert_eq!(
        rows(&found["symbols"], &["name", "line", "column"]),
        ["größe:2:5", "Maß:4:7"].repeat(3)
    );
}

#[test]
fn deep_nesting_and_cycles_end_quietly() {
    let broker =
        indexed("//- a.py\nfrom b import x\nclass A(A): pass\nA().y\n//- b.py\nfrom a import x\n");
    broker.write("deep.js", format!("function last() {{}}\nx{};\nlast();", ".f()".repeat(20_000)));
    assert_eq!(crate::references(&broker, "last"), ["deep.js:3:resolved"]);
    for (path, line, column) in [("a.py", 1, 15), ("a.py", 3, 5), ("deep.js", 2, 79_999)] {
        assert_eq!(
            definitions(&broker, json!({"path": path, "line": line, "column": column})),
            [""; 0]
        );
    }
}
