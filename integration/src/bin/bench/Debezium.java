import io.debezium.engine.ChangeEvent;
import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.format.Json;
import java.io.FileReader;
import java.io.IOException;
import java.io.Reader;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.Properties;

/** Turns changes into JSON, and prints for each batch the count so far. Its argument is a file of settings. */
final class Debezium {
    private static long changes;

    private Debezium() {}

    public static void main(String[] arguments) throws IOException {
        Properties settings = new Properties();
        try (Reader file = new FileReader(arguments[0], StandardCharsets.UTF_8)) {
            settings.load(file);
        }
        DebeziumEngine.create(Json.class).using(settings).notifying(Debezium::take).build().run();
    }

    private static void take(
            List<ChangeEvent<String, String>> batch,
            DebeziumEngine.RecordCommitter<ChangeEvent<String, String>> committer)
            throws InterruptedException {
        changes += batch.stream().filter(event -> !event.destination().endsWith(".warming")).count();
        committer.markProcessed(batch.get(batch.size() - 1));
        committer.markBatchFinished();
        System.out.println(changes + " changes");
    }
}
