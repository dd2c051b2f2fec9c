! Spends its time in a module procedure with a frame of 2 MB.
module mesh
contains
  recursive subroutine relax(total)
    real(8) :: total, cells(250000)
    integer :: i
    cells(1) = total
    do i = 2, size(cells); cells(i) = sqrt(cells(i - 1) + i); end do ! HOT
    total = cells(size(cells))
  end subroutine
end module

program solve
  use mesh
  real(8) :: total = 1, now = 0
  do while (now < 0.3)
    call relax(total)
    call cpu_time(now)
  end do
  print *, total
end program
