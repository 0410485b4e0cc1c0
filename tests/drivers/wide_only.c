/* An ODBC driver that has only the wide calls, as those of MySQL and SQL Server do. It passes them on to DRIVER,
   and says that the database is a SYSTEM. */
#include <dlfcn.h>
#include <string.h>

#define WORDS void *a, void *b, void *c, void *d, void *e, void *f, void *g, void *h, void *i, void *j
#define PASS(name) \
    short name(WORDS) { \
        static short (*own)(WORDS); \
        if (!own) own = dlsym(dlopen(DRIVER, RTLD_NOW | RTLD_DEEPBIND), #name); \
        return own(a, b, c, d, e, f, g, h, i, j); \
    }

PASS(SQLAllocHandle) PASS(SQLFreeHandle) PASS(SQLFreeStmt) PASS(SQLSetEnvAttr) PASS(SQLGetEnvAttr)
PASS(SQLDriverConnectW) PASS(SQLDisconnect) PASS(SQLEndTran)
PASS(SQLSetConnectAttrW) PASS(SQLGetConnectAttrW) PASS(SQLSetStmtAttrW) PASS(SQLGetStmtAttrW)
PASS(SQLExecDirectW) PASS(SQLPrepareW) PASS(SQLExecute) PASS(SQLBindParameter)
PASS(SQLNumResultCols) PASS(SQLColAttributeW) PASS(SQLDescribeColW)
PASS(SQLBindCol) PASS(SQLFetch) PASS(SQLGetData) PASS(SQLCloseCursor)
PASS(SQLTablesW) PASS(SQLPrimaryKeysW) PASS(SQLGetDiagRecW) PASS(SQLGetDiagFieldW)

short SQLGetInfoW(void *connection, unsigned short what, void *out, short room, short *length) {
    enum { DBMS_NAME = 17 };
    static const unsigned short name[] = u"" SYSTEM;
    short (*own)(void *, unsigned short, void *, short, short *) = dlsym(dlopen(DRIVER, RTLD_NOW), "SQLGetInfoW");
    if (what != DBMS_NAME) return own(connection, what, out, room, length);
    if (length) *length = sizeof name - sizeof *name;
    if (out && room >= (short)sizeof name) memcpy(out, name, sizeof name);
    return 0;
}
