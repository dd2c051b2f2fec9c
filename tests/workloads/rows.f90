! Scales a matrix row by row, which is against Fortran's order, and prints what is true of that loop.
module kernels
contains
  subroutine along_rows(n, a)
    integer, intent(in) :: n
    real(8), intent(inout) :: a(n, n)
    integer :: i, j
    do i = 1, n
      do j = 1, n
        a(i, j) = 0.5d0 * a(i, j) + i
      end do
    end do
  end subroutine
end module

program rows
  use kernels
  implicit none
  real(8), allocatable :: a(:, :)
  real(8) :: start, finish
  integer :: n, calls
  character(16) :: argument
  call get_command_argument(1, argument)
  read (argument, *) n
  allocate (a(n, n), source=1d0)
  call cpu_time(start)
  finish = start
  calls = 0
  do while (finish < start + 0.4d0)
    call along_rows(n, a)
    calls = calls + 1
    call cpu_time(finish)
  end do
  print '(3(a, i0), a, f0.1, a)', '{"trip_count": ', n, ', "stride_bytes": ', 8 * n, &
    ', "footprint_bytes": ', 8 * n * n, ', "iterations_per_s": ', 1d0 * calls * n * n / (finish - start), '}'
  if (a(1, 1) < 0) stop 1
end program
