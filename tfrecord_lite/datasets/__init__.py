"""What programs call for each record: the readers, `Dataset`, the writer, selection and order."""
