//! `echo` and `printf`. Numbers are formatted by the C library, as in bash.

use std::ffi::c_char;

use super::Flags;
use crate::error::Run;
use crate::state::Shell;
use crate::text::{self, Escapes, Unescaped};

/// One `%…` of a format, with any `*` filled in.
struct Conversion {
    flags: String,
    width: usize,
    precision: Option<usize>,
    letter: char,
}

struct Printer<'a> {
    shell: &'a Shell,
    arguments: std::slice::Iter<'a, String>,
    output: String,
    /// An argument that should have been a number.
    invalid: Option<&'a str>,
    stopped: bool,
}

impl Shell {
    pub(super) async fn echo(&self, arguments: &[String]) -> Run {
        let is_option = |word: &&String| {
            word.len() > 1 && word.starts_with('-') && word[1..].chars().all(|c| "neE".contains(c))
        };
        let (options, words) = arguments.split_at(arguments.iter().take_while(is_option).count());
        let (options, mut line) = (options.concat(), words.join(" "));
        if !matches!(&*options, "" | "-n") || line.contains('\\') {
            self.require_bash("`echo` with options or backslashes")?;
        }
        let mut ends_line = !options.contains('n');
        if options.rfind('e') > options.rfind('E') {
            let unescaped = self.unescape(&line, Escapes::Echo)?;
            (line, ends_line) = (unescaped.text, ends_line && !unescaped.stopped);
        }
        line.extend(ends_line.then_some('\n'));
        self.print(&line).await
    }

    pub(super) async fn printf(&mut self, argv: &[String]) -> Run {
        let flags = Flags::of(argv, self.line)?;
        let Some((format, arguments)) = flags.operands.split_first() else { return Ok(2) };
        let mut printer = Printer {
            shell: self,
            arguments: arguments.iter(),
            output: String::new(),
            invalid: None,
            stopped: false,
        };
        loop {
            let before = printer.arguments.len();
            printer.apply(format)?;
            if printer.stopped || printer.arguments.len() == 0 || printer.arguments.len() == before {
                break;
            }
        }
        let Printer { output, invalid, .. } = printer;
        let status = match invalid {
            Some(argument) => self.complain(format!("printf: {argument}: invalid number")).await?,
            None => 0,
        };
        let Some(variable) = flags.value('v') else { return Ok(self.print(&output).await?.max(status)) };
        let (name, key) = self.place(variable)?;
        self.store(name, key, output.chars().take_while(|&c| c != '\0').collect(), false).map(|()| status)
    }

    fn unescape(&self, written: &str, dialect: Escapes) -> Run<Unescaped> {
        text::unescape(written, dialect)
            .map_or_else(|| self.refuse("`\\u` outside ASCII", "write the bytes as `\\xNN`"), Ok)
    }
}

impl<'a> Printer<'a> {
    fn apply(&mut self, mut format: &str) -> Run<()> {
        while !self.stopped {
            let (plain, rest) =
                format.split_once('%').map_or((format, None), |(plain, rest)| (plain, Some(rest)));
            self.output += &self.shell.unescape(plain, Escapes::PrintfFormat)?.text;
            let Some(rest) = rest else { break };
            format = rest;
            let conversion = self.conversion(&mut format);
            self.convert(conversion)?;
        }
        Ok(())
    }

    fn conversion(&mut self, format: &mut &str) -> Conversion {
        fn take<'f>(format: &mut &'f str, set: &str) -> &'f str {
            let taken;
            (taken, *format) = format.split_at(format.find(|c| !set.contains(c)).unwrap_or(format.len()));
            taken
        }
        let mut number = |format: &mut &str| match take(format, "*") {
            "" => take(format, "0123456789").parse().unwrap_or(0),
            _ => self.integer(false),
        };
        let mut flags = take(format, "-+ #0").to_owned();
        let width = number(format);
        flags.extend((width < 0).then_some('-'));
        let precision =
            (!take(format, ".").is_empty()).then(|| number(format)).and_then(|n| n.try_into().ok());
        take(format, "hlLjzt");
        let mut chars = format.chars();
        let letter = chars.next().unwrap_or(' ');
        *format = chars.as_str();
        Conversion { flags, width: width.unsigned_abs() as usize, precision, letter }
    }

    fn convert(&mut self, Conversion { flags, width, precision, letter }: Conversion) -> Run<()> {
        let specification = format!(
            "%{flags}{}{}",
            if width > 0 { width.to_string() } else { String::new() },
            precision.map_or(String::new(), |p| format!(".{p}"))
        );
        let mut piece: String = match letter {
            '%' => "%".into(),
            's' => self.next().into(),
            'c' => self.next().chars().next().unwrap_or('\0').into(),
            'b' => {
                let unescaped = self.shell.unescape(self.next(), Escapes::PrintfArgument)?;
                self.stopped = unescaped.stopped;
                unescaped.text
            }
            'q' => self.quoted()?,
            'd' | 'i' | 'u' | 'o' | 'x' | 'X' => {
                let (format, value) =
                    (text::to_c(&format!("{specification}ll{letter}")), self.integer(!"di".contains(letter)));
                // SAFETY: the format takes one `long long`, and the buffer has the stated size.
                c_format(|buffer, size| unsafe { libc::snprintf(buffer, size, format.as_ptr(), value) })
            }
            'f' | 'F' | 'e' | 'E' | 'g' | 'G' => self.float(&format!("{specification}{letter}"))?,
            _ => {
                return self
                    .shell
                    .refuse(format!("`printf %{letter}`"), "use `date` or `awk` for this format");
            }
        };
        if let Some(precision) = precision.filter(|_| "sbq".contains(letter)) {
            piece = piece.chars().take(precision).collect();
        }
        let padding = " ".repeat(width.saturating_sub(piece.chars().count()));
        self.output += &if flags.contains('-') { piece + &padding } else { padding + &piece };
        Ok(())
    }

    fn next(&mut self) -> &'a str {
        self.arguments.next().map_or("", String::as_str)
    }

    fn integer(&mut self, unsigned: bool) -> i64 {
        let argument = self.next();
        if let Some(quoted) = argument.strip_prefix(['\'', '"']) {
            return quoted.chars().next().map_or(0, |c| c as i64);
        }
        let (digits, mut end) = (text::to_c(argument), std::ptr::null_mut());
        // SAFETY: `digits` ends in a zero byte, and `end` is set to a place within it.
        unsafe {
            let start = digits.as_ptr();
            let value = if unsigned {
                libc::strtoull(start, &mut end, 0) as i64
            } else {
                libc::strtoll(start, &mut end, 0)
            };
            if *end != 0 {
                self.invalid = Some(argument);
            }
            value
        }
    }

    fn quoted(&mut self) -> Run<String> {
        let argument = self.next();
        if !argument.chars().all(|c| c == ' ' || c.is_ascii_graphic()) || argument.contains('~') {
            return self.shell.refuse("`printf %q` on this text", "pass the value as an argument instead");
        }
        let escape = |(i, c): (usize, char)| {
            let special = " !\"$&'()*,;<>?[\\]^`{|}".contains(c) || c == '#' && i == 0;
            special.then_some('\\').into_iter().chain([c])
        };
        Ok(if argument.is_empty() { "''".into() } else { argument.char_indices().flat_map(escape).collect() })
    }

    /// Bash computes with `long double`, which Rust lacks. That value lies between the two neighbours of
    /// the nearest `f64`, so it prints as they do unless a rounding boundary lies there too.
    fn float(&mut self, specification: &str) -> Run<String> {
        let (argument, format) = (self.next().trim_ascii_start(), text::to_c(specification));
        // SAFETY: the format takes one `double`, and the buffer has the stated size.
        let show = |value: f64| {
            c_format(|buffer, size| unsafe { libc::snprintf(buffer, size, format.as_ptr(), value) })
        };
        let locale = self.shell.locale("LC_NUMERIC");
        let has_point = locale == "C" || locale.starts_with("C.") || locale.starts_with("en_");
        let parsed = if argument.is_empty() { Ok(0.0) } else { argument.parse::<f64>() };
        if let (Ok(value), true) = (parsed, has_point) {
            let (smaller, larger) =
                (value.abs().next_down().copysign(value), value.abs().next_up().copysign(value));
            if value == 0.0 || show(smaller) == show(larger) {
                return Ok(show(value));
            }
            let digits = show(value).chars().filter(char::is_ascii_digit).skip_while(|&c| c == '0').count();
            match long_double_error(argument) {
                Some(std::cmp::Ordering::Equal) => return Ok(show(value)),
                Some(error) if digits < 15 => return Ok(show(if error.is_lt() { smaller } else { larger })),
                _ => {}
            }
        }
        self.shell.refuse(format!("`printf {specification}` on `{argument}`"), "format it with `awk`")
    }
}

/// Whether the nearest `long double` is smaller or larger in size than a short plain decimal.
fn long_double_error(decimal: &str) -> Option<std::cmp::Ordering> {
    let decimal = decimal.trim_start_matches(['-', '+']);
    let (whole, fraction) = decimal.split_once('.').unwrap_or((decimal, ""));
    let digits = format!("{whole}{fraction}");
    let numerator: u128 = digits.parse().ok().filter(|&n| n > 0 && digits.len() <= 15)?;
    let denominator = 10u128.pow(fraction.len() as u32);
    let scaled = (0..).map(|shift| numerator << shift).find(|scaled| scaled / denominator >= 1 << 63)?;
    Some(match scaled % denominator {
        0 => std::cmp::Ordering::Equal,
        remainder => (2 * remainder).cmp(&denominator),
    })
}

fn c_format(print: impl Fn(*mut c_char, usize) -> i32) -> String {
    let length = print(std::ptr::null_mut(), 0).max(0) as usize;
    let mut buffer = vec![0u8; length + 1];
    print(buffer.as_mut_ptr().cast(), buffer.len());
    text::from_bytes(&buffer[..length])
}
