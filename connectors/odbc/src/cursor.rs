//! Leaves closing a cursor to the freeing of its statement, and frees that. odbc-api panics if either fails, as they
//! do once the statement has been cancelled or the link is gone.

use std::mem::ManuallyDrop;

use odbc_api::handles::{AnyHandle, SqlResult, Statement, StatementImpl};
use odbc_api::sys::{HStmt, Handle, HandleType, SQLFreeHandle};
use odbc_api::{Cursor, CursorImpl};

pub(crate) fn free(statement: StatementImpl<'_>) {
    // SAFETY: the handle is ours, and is not used again.
    let _ = unsafe { SQLFreeHandle(HandleType::Stmt, statement.into_sys().as_handle()) };
}

/// The cursor must only borrow its statement, which would otherwise never be freed.
pub(crate) fn unclosed<C: Cursor>(mut cursor: C) -> CursorImpl<Unclosed<C>> {
    let statement = cursor.as_stmt_ref().as_sys();
    // SAFETY: the statement has an open cursor, since it is that of one.
    unsafe { CursorImpl::new(Unclosed { statement, _borrow: ManuallyDrop::new(cursor) }) }
}

pub(crate) struct Unclosed<C> {
    statement: HStmt,
    _borrow: ManuallyDrop<C>,
}

// SAFETY: it is a statement's handle, and valid for as long as the cursor that borrows that statement.
unsafe impl<C> AnyHandle for Unclosed<C> {
    fn as_handle(&self) -> Handle {
        self.statement.as_handle()
    }

    fn handle_type(&self) -> HandleType {
        HandleType::Stmt
    }
}

impl<C> Statement for Unclosed<C> {
    fn as_sys(&self) -> HStmt {
        self.statement
    }

    fn end_cursor_scope(&mut self) -> SqlResult<()> {
        SqlResult::Success(())
    }
}
