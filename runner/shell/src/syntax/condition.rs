//! The logic within `[[ ]]`.

use brush_parser::ast::{ExtendedTestExpr as Test, ExtendedTestExprCommand};

use super::tokens::Tokens;
use super::word::Parsed;

impl Tokens<'_> {
    pub fn condition(&mut self) -> Parsed<ExtendedTestExprCommand> {
        let loc = self.location()?;
        self.expect_word("[[")?;
        let expr = self.alternatives()?;
        self.expect_word("]]")?;
        Ok(ExtendedTestExprCommand { expr, loc })
    }

    fn alternatives(&mut self) -> Parsed<Test> {
        self.joined("||", Test::Or, |tokens| tokens.joined("&&", Test::And, Self::operand))
    }

    fn joined(&mut self, operator: &str, join: Join, read: fn(&mut Self) -> Parsed<Test>) -> Parsed<Test> {
        let mut tests = vec![read(self)?];
        while self.eat_operator(operator) {
            tests.push(read(self)?);
        }
        Ok(balanced(tests, join))
    }

    fn operand(&mut self) -> Parsed<Test> {
        self.skip_newlines();
        let test = if self.eat_word("!") {
            Test::Not(self.nested(Self::operand)?.into())
        } else if self.eat_operator("(") {
            let inner = self.nested(Self::alternatives)?;
            self.expect_operator(")")?;
            inner
        } else {
            self.single_test()?
        };
        self.skip_newlines();
        Ok(test)
    }
}

type Join = fn(Box<Test>, Box<Test>) -> Test;

/// Grouping changes nothing in a chain of one operator, so a long one need not make a deep tree.
fn balanced(mut tests: Vec<Test>, join: Join) -> Test {
    if tests.len() == 1 {
        return tests.remove(0);
    }
    let later = tests.split_off(tests.len() / 2);
    join(balanced(tests, join).into(), balanced(later, join).into())
}
