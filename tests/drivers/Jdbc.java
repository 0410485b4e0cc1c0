import java.sql.*;
import java.util.*;

/** Lists tables and runs a federated join through the PostgreSQL JDBC driver. The argument is the server's port. */
public class Jdbc {
    static List<String> column(ResultSet rows, String name) throws SQLException {
        List<String> values = new ArrayList<>();
        while (rows.next()) values.add(rows.getString(name));
        return values;
    }

    public static void main(String[] arguments) throws SQLException {
        Connection connection = DriverManager.getConnection("jdbc:postgresql://127.0.0.1:" + arguments[0] + "/any", "admin", "sesame");
        DatabaseMetaData catalog = connection.getMetaData();
        System.out.println(column(catalog.getTables(null, "src", "%", new String[] {"TABLE"}), "TABLE_NAME"));
        System.out.println(column(catalog.getColumns(null, "src", "t", "%"), "TYPE_NAME"));
        System.out.println(column(catalog.getPrimaryKeys(null, "src", "t"), "COLUMN_NAME"));
        connection.setAutoCommit(false);
        PreparedStatement join = connection.prepareStatement(
            "SELECT v FROM a JOIN src.t t USING (k) WHERE v > ? AND DATE '2024-01-01' + k > ? ORDER BY 1");
        join.setFetchSize(1);
        Set<List<String>> answers = new HashSet<>();
        // It prepares a statement, and takes its rows in binary, once it has run it five times.
        for (int round = 0; round < 8; round++) {
            join.setInt(1, 0);
            join.setDate(2, java.sql.Date.valueOf("2024-01-02"));
            answers.add(column(join.executeQuery(), "v"));
        }
        System.out.println(answers);
    }
}
