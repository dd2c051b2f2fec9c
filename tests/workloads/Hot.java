import java.lang.management.ManagementFactory;

/** Spends two seconds in generated code. */
public class Hot {
    static double inner(int n) {
        double sum = 0;
        for (int i = 0; i < n; i++) sum += Math.sqrt(i);
        return sum;
    }

    public static void main(String[] arguments) {
        double sum = 0;
        while (ManagementFactory.getThreadMXBean().getCurrentThreadCpuTime() < 2e9) sum += inner(100_000);
        System.exit(sum > 0 ? 0 : 1);
    }
}
