//! Passes SQL and names to a driver. Where it has only the wide calls, the manager would take each byte of
//! UTF-8 for a character, so those calls are made here.

use odbc_api::handles::{AsStatementRef, SqlResult, Statement, StatementImpl, StatementRef};
use odbc_api::{CursorImpl, Error, Preallocated, Prepared, sys};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Calls {
    /// In UTF-8.
    Narrow,
    /// In UTF-16.
    Wide,
}

/// Text with a zero byte after its end. The drivers of MariaDB and PostgreSQL read on to one, past the length that they are given.
pub(crate) struct Terminated(String);

pub(crate) fn terminated(text: &str) -> Terminated {
    Terminated(format!("{text}\0"))
}

impl std::ops::Deref for Terminated {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0[..self.0.len() - 1]
    }
}

type WideCall = unsafe extern "system" fn(sys::HStmt, *const u16, i32) -> sys::SqlReturn;

fn checked(code: sys::SqlReturn, function: &'static str, statement: &StatementRef) -> Result<(), Error> {
    match code {
        sys::SqlReturn::SUCCESS | sys::SqlReturn::SUCCESS_WITH_INFO | sys::SqlReturn::NO_DATA => Ok(()),
        _ => SqlResult::Error { function }.into_result(statement),
    }
}

fn call_wide(call: WideCall, function: &'static str, statement: &StatementRef, sql: &str) -> Result<(), Error> {
    let units: Vec<u16> = sql.encode_utf16().chain([0]).collect();
    let length = i32::try_from(units.len() - 1).map_err(|_| Error::NoDiagnostics { function })?;
    // SAFETY: the statement is alive, and the text has the length that is passed.
    checked(unsafe { call(statement.as_sys(), units.as_ptr(), length) }, function, statement)
}

impl Calls {
    #[cfg(not(unix))]
    pub fn of(_: &str) -> Self {
        Self::Narrow
    }

    /// Those of a driver that is loaded.
    #[cfg(unix)]
    pub fn of(library: &str) -> Self {
        let Ok(path) = std::ffi::CString::new(library) else { return Self::Narrow };
        // SAFETY: the names end in NUL, and nothing is loaded or called.
        unsafe {
            let driver = libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            if driver.is_null() {
                return Self::Narrow;
            }
            let is_wide = libc::dlsym(driver, c"SQLDriverConnect".as_ptr()).is_null();
            libc::dlclose(driver);
            if is_wide { Self::Wide } else { Self::Narrow }
        }
    }

    pub fn execute<'a>(
        self,
        statement: &'a mut Preallocated<StatementImpl<'_>>,
        sql: &str,
    ) -> Result<Option<CursorImpl<StatementRef<'a>>>, Error> {
        if self == Self::Narrow {
            return statement.execute(&terminated(sql), ());
        }
        let mut statement = statement.as_stmt_ref();
        call_wide(sys::SQLExecDirectW, "SQLExecDirectW", &statement, sql)?;
        let has_rows = statement.num_result_cols().into_result(&statement)? > 0;
        // SAFETY: a statement that has run and has columns has an open cursor.
        Ok(has_rows.then(|| unsafe { CursorImpl::new(statement) }))
    }

    pub fn prepare<'a>(
        self,
        connection: &'a odbc_api::Connection,
        sql: &str,
    ) -> Result<Prepared<StatementImpl<'a>>, Error> {
        if self == Self::Narrow || sql.is_ascii() {
            return connection.prepare(&terminated(sql));
        }
        // odbc-api makes a prepared statement in no other way.
        let mut prepared = connection.prepare(&terminated("SELECT 1"))?;
        call_wide(sys::SQLPrepareW, "SQLPrepareW", &prepared.as_stmt_ref(), sql).map(|()| prepared)
    }

    /// Virtuoso's driver overruns its stack if it is asked for the name as an attribute.
    pub fn column_name(self, result: &mut impl AsStatementRef, column: u16) -> Result<String, Error> {
        const UNITS: i16 = 1024;
        let statement = result.as_stmt_ref();
        macro_rules! name {
            ($call:ident) => {{
                let (mut name, mut length, mut size, mut places) = ([0; UNITS as usize], 0, 0, 0);
                let (mut kind, mut nulls) = (sys::SqlDataType::UNKNOWN_TYPE, sys::Nullability::UNKNOWN);
                // SAFETY: the statement is alive, and `name` has the length that is passed.
                let code = unsafe {
                    let (handle, to) = (statement.as_sys(), name.as_mut_ptr());
                    sys::$call(handle, column, to, UNITS, &mut length, &mut kind, &mut size, &mut places, &mut nulls)
                };
                checked(code, stringify!($call), &statement)?;
                name.into_iter().take_while(|unit| *unit != 0).collect::<Vec<_>>()
            }};
        }
        Ok(match self {
            Self::Narrow => String::from_utf8_lossy(&name!(SQLDescribeCol)).into_owned(),
            Self::Wide => String::from_utf16_lossy(&name!(SQLDescribeColW)),
        })
    }
}
