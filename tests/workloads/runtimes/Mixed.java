import java.io.FileOutputStream;
import java.lang.reflect.Method;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.ArrayList;
import java.util.List;

/** Does what its argument names for a second or so. */
public class Mixed {
    static long sink;

    static native void visit(int times);

    static void visited() {
        for (long i = 0; i < 20_000; i++) sink = (sink * 31 + i) % 1000003;
    }

    static void nap() throws Exception {
        Thread.sleep(400);
    }

    static void save() throws Exception {
        try (FileOutputStream out = new FileOutputStream("data")) {
            for (int i = 0; i < 100; i++) out.write(new byte[65536]);
        }
    }

    static void hoard(List<byte[]> kept) {
        for (int i = 0; i < 5; i++) kept.add(new byte[20 << 20]);
    }

    /** Runs `Alpha` three times as long as `Omega`, each time in a new class that is then unloaded. */
    static void reload() throws Exception {
        for (int round = 0; round < 40; round++) {
            String name = round % 2 == 0 ? "Alpha" : "Omega";
            byte[] bytes = Files.readAllBytes(Paths.get(name + ".class"));
            Method run = new ClassLoader(null) {
                Class<?> define() {
                    return defineClass(name, bytes, 0, bytes.length);
                }
            }.define().getMethod("run", long.class);
            run.setAccessible(true);
            if (round % 2 == 0) callAlpha(run);
            else callOmega(run);
            run = null;
            System.gc();
        }
    }

    static void callAlpha(Method run) throws Exception {
        run.invoke(null, 45_000_000L);
    }

    static void callOmega(Method run) throws Exception {
        run.invoke(null, 15_000_000L);
    }

    public static void main(String[] arguments) throws Exception {
        if (arguments[0].equals("native")) {
            System.load(Paths.get("visit.so").toAbsolutePath().toString());
            for (long end = System.nanoTime() + 1_000_000_000; System.nanoTime() < end; ) visit(10);
        } else if (arguments[0].equals("reload")) {
            reload();
        } else {
            List<byte[]> kept = new ArrayList<>();
            nap();
            save();
            hoard(kept);
            Thread.sleep(50);
        }
    }
}

class Alpha {
    public static long run(long nanoseconds) {
        long x = 1;
        for (long end = System.nanoTime() + nanoseconds; System.nanoTime() < end; )
            for (long i = 0; i < 1000; i++) x = (x * 31 + i) % 1000003;
        return x;
    }
}

class Omega {
    public static long run(long nanoseconds) {
        long x = 1;
        for (long end = System.nanoTime() + nanoseconds; System.nanoTime() < end; )
            for (long i = 0; i < 1000; i++) x = (x * 31 + i) % 1000003;
        return x;
    }
}
