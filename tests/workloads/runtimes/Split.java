import java.io.File;
import java.util.function.LongUnaryOperator;

/** Spends three quarters of its time in `three` and the rest in `one`, until it is killed. */
public class Split {
    static long three(long x, long n) {
        for (long i = 0; i < n; i++) x = (x * 31 + i) % 1000003; // hot in three
        return x;
    }

    static long one(long x, long n) {
        for (long i = 0; i < n; i++) x = (x * 31 + i) % 1000003; // hot in one
        return x;
    }

    static long round(long x) {
        long n = 500 + x % 1000; // A fixed length could keep step with the samples.
        long y = three(x, 3 * n); // calls three
        return one(y, n); // calls one
    }

    public static void main(String[] arguments) throws Exception {
        LongUnaryOperator step = Split::round;
        long x = 1;
        for (long warm = System.nanoTime() + 500_000_000; System.nanoTime() < warm; ) x = step.applyAsLong(x);
        new File("ready").createNewFile();
        while (x >= 0) x = step.applyAsLong(x);
    }
}
