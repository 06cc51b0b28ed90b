//! What a CEL expression can see of one variable.

use cel_interpreter::IdedExpr;
use cel_interpreter::common::ast::Expr;

use super::reads::parts;
use crate::Wanted;

impl Wanted {
    pub(super) fn by(expression: &IdedExpr, variable: &str) -> Self {
        let mut wanted = Self::default();
        wanted.note(expression, variable);
        wanted
    }

    /// Anything done to a value, but selecting a plainly named field, wants all of it.
    fn note(&mut self, expression: &IdedExpr, variable: &str) {
        match path_of(expression, variable) {
            Some(path) => self.at(path).is_whole |= !is_presence_test(expression),
            None => parts(expression).into_iter().for_each(|part| self.note(part, variable)),
        }
    }
}

fn is_presence_test(expression: &IdedExpr) -> bool {
    matches!(&expression.expr, Expr::Select(select) if select.test)
}

/// The fields of `self.a.b` and of `has(self.a.b)`.
fn path_of<'a>(expression: &'a IdedExpr, variable: &str) -> Option<Vec<&'a str>> {
    let is_plain = |name: &str| name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_');
    match &expression.expr {
        Expr::Ident(name) if name.trim_start_matches('.') == variable => Some(Vec::new()),
        Expr::Select(select) if is_plain(&select.field) && !is_presence_test(&select.operand) => {
            let mut path = path_of(&select.operand, variable)?;
            path.push(&select.field);
            Some(path)
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Validation;

    fn paths(wanted: &Wanted, at: &str) -> Vec<String> {
        match wanted {
            Wanted { is_whole: true, .. } => vec![at.into()],
            _ if wanted.is_only_presence() => vec![format!("has({at})")],
            Wanted { fields, .. } => {
                fields.iter().flat_map(|(name, it)| paths(it, &format!("{at}.{name}"))).collect()
            }
        }
    }

    #[test]
    fn only_plain_selection_narrows_what_is_wanted() {
        for (rule, expected) in [
            ("has(self.a) != has(self.b.c)", "has(self.a) has(self.b.c)"),
            ("!has(self.a) || self.a.b > 1", "self.a.b"),
            ("has(self.a.b) && self.a.size() == 1", "self.a"),
            ("self.a.all(x, has(x.b) && x.b == self.c)", "self.a self.c"),
            ("self.a[self.k].b == 1", "self.a self.k"),
            ("[self.a].exists(x, {'k': self.b}.k == x)", "self.a self.b"),
            ("has(self.a) && 'b' in self", "self"),
            (".self.a > 0", "self.a"),
            ("[1].all(self, .self.a > 0)", "self.a"),
            ("self.?a.hasValue()", "self"),
            ("(has(self.a) ? self.b : self.c).d", "has(self.a) self.b self.c"),
        ] {
            let rule = Validation::compile(rule).unwrap();
            assert_eq!(paths(rule.wanted(), "self").join(" "), expected);
        }
    }
}
