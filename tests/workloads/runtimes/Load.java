import java.lang.reflect.Method;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.Arrays;

/** For the benchmark. `stall` does as stall.c does, and `churn` has new code compiled for ever. */
public class Load {
    static long[] gaps = new long[100_000];
    static int count;

    static void watch(int depth, long nanoseconds) {
        if (depth > 1) {
            watch(depth - 1, nanoseconds);
            return;
        }
        count = 0;
        for (long last = System.nanoTime(), end = last + nanoseconds, now; (now = System.nanoTime()) < end; last = now)
            if (now - last >= 2000 && now - last <= 100_000 && count < gaps.length) gaps[count++] = now - last;
    }

    public static void main(String[] arguments) throws Exception {
        if (arguments[0].equals("stall")) {
            watch(23, 1_000_000_000);
            watch(23, 1_000_000_000);
            Arrays.sort(gaps, 0, count);
            System.out.println(gaps[count > 9999 ? count - 9000 : count / 10]);
            return;
        }
        byte[] bytes = Files.readAllBytes(Paths.get("Alpha.class"));
        while (true) {
            Method run = new ClassLoader(null) {
                Class<?> define() {
                    return defineClass("Alpha", bytes, 0, bytes.length);
                }
            }.define().getMethod("run", long.class);
            run.setAccessible(true);
            run.invoke(null, 200_000_000L);
        }
    }
}
