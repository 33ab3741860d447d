import java.util.LinkedHashSet;
import java.util.List;
import java.util.Set;

/**
 * Writes the protobuf descriptors of the named generated classes, with their imports. It goes by
 * reflection, since Hadoop 3 has moved protobuf to a package of its own.
 */
public class DumpDescriptors {
  public static void main(String[] classNames) throws Exception {
    Set<Object> files = new LinkedHashSet<>();
    for (String name : classNames) {
      collect(Class.forName(name).getMethod("getDescriptor").invoke(null), files);
    }
    for (Object file : files) {
      Object proto = get(file, "toProto");
      System.out.write(0x0a); // field 1 of a FileDescriptorSet
      proto.getClass().getMethod("writeDelimitedTo", java.io.OutputStream.class)
          .invoke(proto, System.out);
    }
    System.out.flush();
  }

  private static void collect(Object file, Set<Object> files) throws Exception {
    for (Object dependency : (List<?>) get(file, "getDependencies")) {
      collect(dependency, files);
    }
    files.add(file);
  }

  private static Object get(Object target, String getter) throws Exception {
    return target.getClass().getMethod(getter).invoke(target);
  }
}
