//! Lists, pipelines and compound commands: all that can nest. Each token is read once.

use brush_parser::Token;
use brush_parser::ast::{self, CaseItemPostAction, Command, CompoundCommand, SeparatorOperator};

use super::flat;
use super::tokens::Tokens;
use super::word::Parsed;

const LIST_ENDS: [&str; 8] = ["then", "elif", "else", "fi", "do", "done", "esac", "}"];
const COMPOUND_STARTS: [&str; 6] = ["{", "if", "for", "case", "while", "until"];

impl Tokens<'_> {
    pub fn script(&mut self) -> Parsed<ast::CompoundList> {
        let list = self.optional_list()?;
        if self.rest.is_empty() { Ok(list) } else { Err(self.unexpected()) }
    }

    fn sees_command(&self) -> bool {
        match self.rest.first() {
            Some(Token::Word(word, _)) => !LIST_ENDS.contains(&word.as_str()),
            Some(token) => matches!(token.to_str(), "(" | "((") || flat::redirects(token),
            None => false,
        }
    }

    fn optional_list(&mut self) -> Parsed<ast::CompoundList> {
        let mut items = vec![];
        self.skip_newlines();
        while self.sees_command() {
            let chain = self.chain()?;
            let in_background = self.eat_operator("&");
            let separator =
                if in_background { SeparatorOperator::Async } else { SeparatorOperator::Sequence };
            items.push(ast::CompoundListItem(chain, separator));
            if !(in_background || self.eat_operator(";") || self.eat_operator("\n")) {
                break;
            }
            self.skip_newlines();
        }
        Ok(ast::CompoundList(items))
    }

    fn list(&mut self) -> Parsed<ast::CompoundList> {
        let list = self.optional_list()?;
        if list.0.is_empty() { Err(self.unexpected()) } else { Ok(list) }
    }

    fn list_until(&mut self, end: &str) -> Parsed<ast::CompoundList> {
        let list = self.list()?;
        self.expect_word(end)?;
        Ok(list)
    }

    fn chain(&mut self) -> Parsed<ast::AndOrList> {
        let (first, mut additional) = (self.pipeline()?, vec![]);
        loop {
            let link = if self.eat_operator("&&") {
                ast::AndOr::And
            } else if self.eat_operator("||") {
                ast::AndOr::Or
            } else {
                return Ok(ast::AndOrList { first, additional });
            };
            self.skip_newlines();
            additional.push(link(self.pipeline()?));
        }
    }

    fn pipeline(&mut self) -> Parsed<ast::Pipeline> {
        let (loc, length) = (self.location()?, self.rest.len());
        let timed = self.eat_word("time").then_some(ast::PipelineTimed::Timed(loc));
        if timed.is_some() {
            self.eat_word("-p");
        }
        let (mut bang, mut seq) = (false, vec![]);
        while self.eat_word("!") {
            bang = !bang;
        }
        // `time` and `!` may stand alone.
        let mut goes_on = self.sees_command() || self.rest.len() == length;
        while goes_on {
            seq.push(self.command()?);
            if self.sees_operator("|&") && !seq.last_mut().is_some_and(join_errors_to_output) {
                return Err(self.unexpected());
            }
            goes_on = self.eat_operator("|") || self.eat_operator("|&");
            if goes_on {
                self.skip_newlines();
            }
        }
        Ok(ast::Pipeline { timed, bang, seq })
    }

    fn command(&mut self) -> Parsed<Command> {
        match self.rest {
            _ if !self.sees_command() => Err(self.unexpected()),
            [Token::Word(word, _), ..] if word == "[[" => self.condition().map(Command::ExtendedTest),
            [Token::Word(word, _), ..] if !COMPOUND_STARTS.contains(&word.as_str()) => {
                let has_parentheses = self.rest.get(1..).is_some_and(starts_with_parentheses);
                if self.eat_word("function") || has_parentheses && !word.ends_with('=') {
                    self.function()
                } else {
                    self.simple_command()
                }
            }
            [token, ..] if flat::redirects(token) => self.simple_command(),
            _ => Ok(Command::Compound(self.nested(Self::compound)?, self.redirections()?)),
        }
    }

    fn function(&mut self) -> Parsed<Command> {
        let fname = self.word()?;
        if starts_with_parentheses(self.rest) {
            self.rest = &self.rest[2..];
        }
        self.skip_newlines();
        let body = ast::FunctionBody(self.nested(Self::compound)?, self.redirections()?);
        Ok(Command::Function(ast::FunctionDefinition { fname, body, source: String::new() }))
    }

    fn compound(&mut self) -> Parsed<CompoundCommand> {
        let loc = self.location()?;
        Ok(if self.eat_operator("((") {
            let expr = self.expression("))")?;
            CompoundCommand::Arithmetic(ast::ArithmeticCommand { expr, loc })
        } else if self.eat_operator("(") {
            let list = self.list()?;
            self.expect_operator(")")?;
            CompoundCommand::Subshell(ast::SubshellCommand { list, loc })
        } else if self.eat_word("{") {
            CompoundCommand::BraceGroup(ast::BraceGroupCommand { list: self.list_until("}")?, loc })
        } else if self.eat_word("while") {
            CompoundCommand::WhileClause(ast::WhileOrUntilClauseCommand(self.list()?, self.body()?, loc))
        } else if self.eat_word("until") {
            CompoundCommand::UntilClause(ast::WhileOrUntilClauseCommand(self.list()?, self.body()?, loc))
        } else if self.eat_word("if") {
            self.if_clause()?
        } else if self.eat_word("case") {
            self.case_clause()?
        } else {
            self.expect_word("for")?;
            if self.eat_operator("((") { self.arithmetic_for_clause()? } else { self.for_clause()? }
        })
    }

    fn expression(&mut self, end: &str) -> Parsed<ast::UnexpandedArithmeticExpr> {
        let value = self.word()?.value;
        self.expect_operator(end)?;
        Ok(ast::UnexpandedArithmeticExpr { value })
    }

    fn body(&mut self) -> Parsed<ast::DoGroupCommand> {
        let loc = self.location()?;
        self.expect_word("do")?;
        Ok(ast::DoGroupCommand { list: self.list_until("done")?, loc })
    }

    fn if_clause(&mut self) -> Parsed<CompoundCommand> {
        let loc = self.location()?;
        let (condition, then, mut elses) = (self.list_until("then")?, self.list()?, vec![]);
        while self.eat_word("elif") {
            elses.push(ast::ElseClause { condition: Some(self.list_until("then")?), body: self.list()? });
        }
        if self.eat_word("else") {
            elses.push(ast::ElseClause { condition: None, body: self.list()? });
        }
        self.expect_word("fi")?;
        Ok(CompoundCommand::IfClause(ast::IfClauseCommand { condition, then, elses: Some(elses), loc }))
    }

    fn for_clause(&mut self) -> Parsed<CompoundCommand> {
        let (loc, variable_name) = (self.location()?, self.word()?.value);
        self.skip_newlines();
        let values = self.eat_word("in").then(|| std::iter::from_fn(|| self.next_word()).collect());
        self.eat_operator(";");
        self.skip_newlines();
        let body = self.body()?;
        Ok(CompoundCommand::ForClause(ast::ForClauseCommand { variable_name, values, body, loc }))
    }

    fn arithmetic_for_clause(&mut self) -> Parsed<CompoundCommand> {
        let loc = self.location()?;
        let (initializer, condition, updater) =
            (Some(self.expression(";")?), Some(self.expression(";")?), Some(self.expression("))")?));
        self.eat_operator(";");
        self.skip_newlines();
        let body = match self.eat_word("{") {
            true => ast::DoGroupCommand { list: self.list_until("}")?, loc: loc.clone() },
            false => self.body()?,
        };
        let clause = ast::ArithmeticForClauseCommand { initializer, condition, updater, body, loc };
        Ok(CompoundCommand::ArithmeticForClause(clause))
    }

    fn case_clause(&mut self) -> Parsed<CompoundCommand> {
        let (value, mut cases) = (self.word()?, vec![]);
        self.skip_newlines();
        self.expect_word("in")?;
        self.skip_newlines();
        while !self.eat_word("esac") {
            self.eat_operator("(");
            let mut patterns = vec![self.word()?];
            while self.eat_operator("|") {
                patterns.push(self.word()?);
            }
            self.expect_operator(")")?;
            let cmd = Some(self.optional_list()?);
            let post_action = if self.eat_operator(";&") {
                CaseItemPostAction::UnconditionallyExecuteNextCaseItem
            } else if self.eat_operator(";;&") {
                CaseItemPostAction::ContinueEvaluatingCases
            } else if self.eat_operator(";;") || self.sees_word("esac") {
                CaseItemPostAction::ExitCase
            } else {
                return Err(self.unexpected());
            };
            cases.push(ast::CaseItem { patterns, cmd, post_action, loc: None });
            self.skip_newlines();
        }
        Ok(CompoundCommand::CaseClause(ast::CaseClauseCommand { value, cases }))
    }
}

fn starts_with_parentheses(tokens: &[Token]) -> bool {
    matches!(tokens, [Token::Operator(open, _), Token::Operator(close, _), ..] if open == "(" && close == ")")
}

/// Adds the `2>&1` that `|&` stands for, if the command can have one.
fn join_errors_to_output(command: &mut Command) -> bool {
    let target = ast::IoFileRedirectTarget::Fd(1);
    let redirect = ast::IoRedirect::File(Some(2), ast::IoFileRedirectKind::DuplicateOutput, target);
    match command {
        Command::Simple(simple) => {
            let suffix = simple.suffix.get_or_insert(ast::CommandSuffix(vec![]));
            suffix.0.push(ast::CommandPrefixOrSuffixItem::IoRedirect(redirect));
        }
        Command::Compound(_, list) => list.get_or_insert(ast::RedirectList(vec![])).0.push(redirect),
        Command::Function(_) => {}
        Command::ExtendedTest(_) => return false,
    }
    true
}
