//! Variables, arrays and the scopes of functions.

use std::collections::{BTreeMap, HashMap};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    Index(i64),
    Name(String),
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Shape {
    #[default]
    Scalar,
    Indexed,
    Associative,
}

/// As in bash, a scalar is element 0. A variable without elements is declared but not set.
#[derive(Clone, Default)]
pub struct Variable {
    pub elements: BTreeMap<Key, String>,
    pub shape: Shape,
    pub exported: bool,
    pub readonly: bool,
    pub integer: bool,
}

impl Variable {
    pub fn first_key(&self) -> Key {
        if self.shape == Shape::Associative { Key::Name("0".into()) } else { Key::Index(0) }
    }

    pub fn next_index(&self) -> i64 {
        match self.elements.keys().next_back() {
            Some(Key::Index(last)) => last + 1,
            _ => 0,
        }
    }

    pub fn scalar(&self) -> Option<&str> {
        self.elements.get(&self.first_key()).map(String::as_str)
    }
}

#[derive(Clone, Default)]
struct Scope {
    variables: HashMap<String, Variable>,
    /// Otherwise it holds the assignments that precede one command.
    is_function: bool,
}

#[derive(Clone)]
pub struct Variables {
    scopes: Vec<Scope>,
}

impl Variables {
    pub fn from_environment(environment: impl IntoIterator<Item = (String, String)>) -> Self {
        let mut variables = Self { scopes: vec![Scope::default()] };
        for (name, value) in environment {
            variables.set(&name, value).exported = true;
        }
        variables
    }

    pub fn get(&self, name: &str) -> Option<&Variable> {
        self.scopes.iter().rev().find_map(|scope| scope.variables.get(name))
    }

    pub fn scalar(&self, name: &str) -> Option<&str> {
        self.get(name)?.scalar()
    }

    /// The visible variable of this name, or a new global one.
    pub fn entry(&mut self, name: &str) -> &mut Variable {
        let depth = self.scopes.iter().rposition(|scope| scope.variables.contains_key(name)).unwrap_or(0);
        self.scopes[depth].variables.entry(name.into()).or_default()
    }

    pub fn set(&mut self, name: &str, value: String) -> &mut Variable {
        let variable = self.entry(name);
        variable.elements.insert(variable.first_key(), value);
        variable
    }

    pub fn set_array(&mut self, name: &str, values: impl IntoIterator<Item = String>) {
        let variable = self.entry(name);
        variable.shape = Shape::Indexed;
        variable.elements = (0..).map(Key::Index).zip(values).collect();
    }

    /// Gives false outside a function.
    pub fn make_local(&mut self, name: &str) -> bool {
        let exported = self.get(name).is_some_and(|outer| outer.exported);
        let Some(scope) = self.scopes.iter_mut().rfind(|scope| scope.is_function) else { return false };
        scope.variables.entry(name.into()).or_insert(Variable { exported, ..Variable::default() });
        true
    }

    pub fn set_for_command(&mut self, name: &str, value: String) {
        let elements = BTreeMap::from([(Key::Index(0), value)]);
        let innermost = self.scopes.len() - 1;
        let variable = Variable { elements, exported: true, ..Variable::default() };
        self.scopes[innermost].variables.insert(name.into(), variable);
    }

    pub fn unset(&mut self, name: &str) {
        let Some(depth) = self.scopes.iter().rposition(|scope| scope.variables.contains_key(name)) else {
            return;
        };
        let stays_local = self.scopes.iter().rposition(|scope| scope.is_function) == Some(depth);
        self.scopes[depth].variables.remove(name);
        if stays_local {
            self.scopes[depth].variables.insert(name.into(), Variable::default());
        }
    }

    pub fn push_scope(&mut self, is_function: bool) {
        self.scopes.push(Scope { is_function, ..Scope::default() });
    }

    pub fn pop_scope(&mut self) {
        self.scopes.pop();
    }

    pub fn environment(&self) -> BTreeMap<String, String> {
        let all = self.scopes.iter().flat_map(|scope| &scope.variables);
        all.filter(|(_, variable)| variable.exported && variable.shape == Shape::Scalar)
            .filter_map(|(name, variable)| Some((name.clone(), variable.scalar()?.into())))
            .collect()
    }
}
