package org.apache.hadoop.io;

import java.io.File;
import java.io.FileInputStream;
import java.io.IOException;

/**
 * Takes the place of Hadoop's class in a test's NodeManager. With Kerberos on, that one checks a log
 * file's owner through libhadoop, which is not on Maven.
 */
public class SecureIOUtils {
  public static FileInputStream openForRead(File file, String owner, String group)
      throws IOException {
    return new FileInputStream(file);
  }
}
